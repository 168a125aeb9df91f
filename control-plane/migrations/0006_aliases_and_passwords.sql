-- The password of the site's previews, sealed, or empty.
ALTER TABLE sites ADD COLUMN preview_password TEXT NOT NULL DEFAULT '';

-- Each is empty if the deploy has none. No two deploys of a site have the same alias.
ALTER TABLE deploys ADD COLUMN alias TEXT NOT NULL DEFAULT '';
ALTER TABLE deploys ADD COLUMN git_commit TEXT NOT NULL DEFAULT '';
ALTER TABLE deploys ADD COLUMN git_branch TEXT NOT NULL DEFAULT '';
-- Until this time, skew protection reaches it although a later deploy is published.
ALTER TABLE deploys ADD COLUMN skew_until BIGINT NOT NULL DEFAULT 0;
