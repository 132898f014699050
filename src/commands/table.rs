//! Aligned columns, in kubectl's style.

use std::borrow::Cow;

use textwrap::{Options, WordSplitter};

use super::page::{Page, Tone, screen_columns};
use crate::util::text::printable;

const GAP: usize = 3;
/// Text that is wrapped any narrower is hard to read.
const READABLE: usize = 30;
const EMPTY: &str = "-";
/// The indent of the cells that go under their row.
const BELOW: &str = "    ";

pub struct Cell(Tone, String);

impl Cell {
    pub fn new(tone: Tone, text: &str) -> Self {
        Self(tone, if text.is_empty() { EMPTY.to_owned() } else { printable(text) })
    }

    pub fn plain(text: &str) -> Self {
        Self::new(Tone::Plain, text)
    }

    fn width(&self) -> usize {
        self.1.chars().count()
    }

    /// The least width that splits no word, and is still readable.
    fn narrowest(&self) -> usize {
        let words = self.1.split(' ').map(|word| word.chars().count());
        words.fold(READABLE, usize::max).min(self.width())
    }

    fn lines(&self, width: usize) -> Vec<Cow<'_, str>> {
        if self.width() <= width { vec![Cow::from(&self.1)] } else { wrap(&self.1, width) }
    }
}

fn wrap(text: &str, width: usize) -> Vec<Cow<'_, str>> {
    textwrap::wrap(text, Options::new(width).word_splitter(WordSplitter::NoHyphenation))
}

/// On a terminal, the widest columns are wrapped to fit it. Those that still find no room go under their rows.
pub fn draw(page: &mut Page, indent: &str, headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) {
    draw_within(page, indent, headings, rows, screen_columns().unwrap_or(usize::MAX));
}

fn draw_within(
    page: &mut Page,
    indent: &str,
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell>>,
    screen: usize,
) {
    let top: Vec<_> = headings.iter().map(|heading| Cell::new(Tone::Heading, heading)).collect();
    let rows: Vec<_> = [top].into_iter().filter(|row| !row.is_empty()).chain(rows).collect();
    let room = screen.saturating_sub(indent.len());
    let widths = widths(&rows, room);
    for row in &rows {
        draw_row(page, indent, row, &widths);
        let below = row.iter().enumerate().skip(widths.len());
        for (column, Cell(tone, text)) in below.filter(|(_, cell)| cell.0 != Tone::Heading && cell.1 != EMPTY)
        {
            let label = headings.get(column).map(|heading| format!("{heading}: ")).unwrap_or_default();
            for line in wrap(&format!("{label}{text}"), room.saturating_sub(BELOW.len())) {
                page.put(Tone::Plain, &format!("{indent}{BELOW}")).put(*tone, &line).line("");
            }
        }
    }
}

/// The widths of as many columns as fit, from the left.
fn widths(rows: &[Vec<Cell>], room: usize) -> Vec<usize> {
    let of_each = |measure: fn(&Cell) -> usize| -> Vec<_> {
        let most = |column| rows.iter().filter_map(|row| row.get(column)).map(measure).max().unwrap_or(0);
        (0..rows.first().map_or(0, Vec::len)).map(most).collect()
    };
    let fits = |widths: &[usize]| widths.iter().sum::<usize>() + GAP * widths.len().saturating_sub(1) <= room;
    let mut narrowest = of_each(Cell::narrowest);
    while narrowest.len() > 1 && !fits(&narrowest) {
        narrowest.pop();
    }
    let mut widths = of_each(Cell::width);
    widths.truncate(narrowest.len());
    while !fits(&widths) {
        let can_shrink = widths.iter_mut().zip(&narrowest).filter(|(width, least)| **width > **least);
        let Some((widest, _)) = can_shrink.max() else { break };
        *widest -= 1;
    }
    widths
}

fn draw_row(page: &mut Page, indent: &str, row: &[Cell], widths: &[usize]) {
    let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| cell.lines(*width)).collect();
    for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        let mut padding = indent.to_owned();
        for ((cell, lines), width) in row.iter().zip(&cells).zip(widths) {
            let text = lines.get(line).map_or("", |text| text);
            if !text.is_empty() {
                page.put(Tone::Plain, &std::mem::take(&mut padding)).put(cell.0, text);
            }
            padding += &" ".repeat(width.saturating_sub(text.chars().count()) + GAP);
        }
        page.line("");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_screen_splits_no_word_and_gets_the_last_columns_below() {
        let name = "ip-10-0-0-1.eu-west-1.compute.internal";
        let why = "a disruption budget protects default/db-0";
        for (screen, expected) in [
            (
                80,
                "NAME                                     STATUS   WHY
ip-10-0-0-1.eu-west-1.compute.internal   Ready    a disruption budget protects
                                                  default/db-0
n2                                       Ready    -
",
            ),
            (
                79,
                "NAME                                     STATUS
ip-10-0-0-1.eu-west-1.compute.internal   Ready
    WHY: a disruption budget protects default/db-0
n2                                       Ready
",
            ),
        ] {
            let rows = [[name, "Ready", why], ["n2", "Ready", ""]].map(|row| row.map(Cell::plain).into());
            let mut page = Page::without_colour();
            draw_within(&mut page, "", &["NAME", "STATUS", "WHY"], rows, screen);
            assert_eq!(page.text(), expected, "{screen}");
        }
    }
}
