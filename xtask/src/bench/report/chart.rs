//! Bar charts in SVG, with no background and in colours that show on a light page and on a dark one.

use super::{Samples, figures::number};

const WIDTH: usize = 640;
const LABELS: f64 = 200.0;
const LONGEST_BAR: f64 = 360.0;
const ROW: usize = 18;
const TEXT: &str = "#767d86";
const OURS: &str = "#d9730d";
const OTHERS: &str = "#9aa4b0";

pub(super) struct Bar<'a> {
    pub(super) label: String,
    pub(super) ours: bool,
    pub(super) samples: &'a Samples,
}

/// A title, and bars on a scale of their own that starts at zero.
pub(super) type Panel<'a> = (String, Vec<Bar<'a>>);

/// A bar is a median, and the line across its end is the spread. Titles and labels must be plain text.
pub(super) fn draw(panels: &[Panel]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for (title, bars) in panels.iter().filter(|(_, bars)| !bars.is_empty()) {
        y += ROW;
        shapes += &format!("<text x=\"0\" y=\"{}\" font-weight=\"bold\">{title}</text>\n", y - 5);
        let most = bars.iter().map(|bar| bar.samples.most()).fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| LABELS + LONGEST_BAR * value.max(0.0) / most;
        for Bar { label, ours, samples } in bars {
            let (colour, middle) = (if *ours { OURS } else { OTHERS }, y + ROW / 2);
            let [least, median, most] = [samples.least(), samples.median(), samples.most()].map(x);
            shapes += &format!(
                "<text x=\"{}\" y=\"{base}\" text-anchor=\"end\">{label}</text>\
                 <path d=\"M{LABELS} {middle}H{median:.1}\" stroke=\"{colour}\" stroke-width=\"12\"/>\
                 <path d=\"M{least:.1} {middle}H{most:.1}\" stroke=\"{TEXT}\" stroke-width=\"2\"/>\
                 <text x=\"{:.1}\" y=\"{base}\">{}</text>\n",
                LABELS - 8.0,
                most + 6.0,
                number(samples.median()),
                base = middle + 4,
            );
            y += ROW;
        }
        y += ROW / 2;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{y}\" \
         viewBox=\"0 0 {WIDTH} {y}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"{TEXT}\">\n\
         {shapes}</svg>\n"
    )
}
