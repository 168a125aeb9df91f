//! Words from outside the control plane, made fit for its log, its API and a terminal.

pub(crate) const MAX_LINE_BYTES: usize = 2000;

pub(crate) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
    line
}
