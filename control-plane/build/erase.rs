//! TypeScript to JavaScript, by writing spaces over the types. Every line and column stays where it was,
//! so a browser's stack trace points into the source.

use tree_sitter::{Node, Parser};

/// They mean nothing at run time.
const TYPES: &[&str] = &[
    "asserts_annotation",
    "interface_declaration",
    "type_alias_declaration",
    "type_annotation",
    "type_arguments",
    "type_parameters",
    "type_predicate_annotation",
];

/// The rest of what TypeScript adds to JavaScript, which the console does without.
const REFUSED: &[&str] = &[
    "abstract_class_declaration",
    "accessibility_modifier",
    "ambient_declaration",
    "declare",
    "decorator",
    "enum_declaration",
    "function_signature",
    "implements_clause",
    "import_alias",
    "index_signature",
    "internal_module",
    "method_signature",
    "module",
    "non_null_expression",
    "override_modifier",
    "readonly",
    "type_assertion",
];

/// An error begins with a line and a column.
pub(crate) fn erase_types(source: &str) -> Result<Vec<u8>, String> {
    let mut parser = Parser::new();
    let typescript = tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into();
    parser.set_language(&typescript).expect("the grammar suits the parser");
    let tree = parser.parse(source, None).expect("it has a language");
    let mut text = source.as_bytes().to_vec();
    erase(tree.root_node(), &mut text)?;
    Ok(text)
}

fn erase(node: Node, text: &mut [u8]) -> Result<(), String> {
    let refuse = |cause: &str| {
        let at = node.start_position();
        Err(format!("{}:{}: {cause}", at.row + 1, at.column + 1))
    };
    if node.is_error() || node.is_missing() {
        return refuse("this does not parse; `deno check` may say why");
    }
    if REFUSED.contains(&node.kind()) {
        return refuse(&format!("the build cannot erase `{}`: do without it", node.kind()));
    }
    let children: Vec<_> = node.children(&mut node.walk()).collect();
    let names_a_type = |child: &Node| {
        matches!(child.kind(), "type" | "interface_declaration" | "type_alias_declaration")
    };
    match node.kind() {
        kind if TYPES.contains(&kind) => blank(node, text),
        "import_statement" | "export_statement" if children.iter().any(names_a_type) => {
            blank(node, text);
        }
        "import_specifier" | "export_specifier" if children.iter().any(names_a_type) => {
            blank(node, text);
            if let Some(comma) = node.next_sibling().filter(|next| next.kind() == ",") {
                blank(comma, text);
            }
        }
        "as_expression" | "satisfies_expression" => {
            erase(children[0], text)?;
            children[1..].iter().for_each(|&child| blank(child, text));
        }
        kind => {
            for child in children {
                match child.kind() {
                    "?" | "!" if !kind.ends_with("_expression") => blank(child, text),
                    _ => erase(child, text)?,
                }
            }
        }
    }
    Ok(())
}

fn blank(node: Node, text: &mut [u8]) {
    text[node.byte_range()].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
}
