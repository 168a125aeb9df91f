//! Deploy contexts, which choose a deploy's variables and its table in `netlify.toml`.

pub const PRODUCTION: &str = "production";
pub const DEPLOY_PREVIEW: &str = "deploy-preview";
/// What a branch with no value of its own gets.
pub const BRANCH_DEPLOY: &str = "branch-deploy";

/// Any other context is the name of a branch.
pub const STANDARD: [&str; 4] = [PRODUCTION, DEPLOY_PREVIEW, BRANCH_DEPLOY, "dev"];
/// In a change of variables: every context.
pub const ALL: &str = "all";

pub fn is_branch(context: &str) -> bool {
    !STANDARD.contains(&context)
}
