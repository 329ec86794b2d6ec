//! Rewrites Markdown tables for the services that would show them as rows of pipes.

use std::ops::Range;

use comfy_table::{Table, presets};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::domain::base::text::code_block;

/// The widest table that is shown as a grid. A phone wraps the lines of a wider code block, which misaligns the
/// columns.
const MAX_GRID_WIDTH: usize = 48;
const COLUMN_GAP: u16 = 2;

struct Cell<'a> {
    markdown: &'a str,
    /// The cell's text without markup, with the address of each link added.
    words: String,
}

/// Rewrites a narrow table as a code block with aligned columns, and a wide table as one paragraph for each row.
pub fn rewrite_tables(markdown: &str) -> String {
    let (mut rewritten, mut copied_until) = (String::new(), 0);
    for (range, rows) in tables_in(markdown) {
        // If the table is in a quote or a list, each new line needs the prefix that keeps it there.
        let markers = markdown[..range.start].rsplit('\n').next().unwrap_or_default();
        let new_line = format!("\n{}", markers.replace(|c| c != '>' && c != '\t', " "));
        rewritten += &markdown[copied_until..range.start];
        rewritten += &render_grid(&rows).unwrap_or_else(|| render_records(&rows)).replace('\n', &new_line);
        copied_until = range.start + markdown[range].trim_end().len();
    }
    rewritten + &markdown[copied_until..]
}

/// Returns each table's byte range and its rows, starting with the header row.
fn tables_in(markdown: &str) -> Vec<(Range<usize>, Vec<Vec<Cell<'_>>>)> {
    let (mut tables, mut rows, mut row, mut words) = (Vec::new(), Vec::new(), Vec::new(), String::new());
    let mut address = None;
    for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(Tag::TableCell) => words.clear(),
            Event::Text(text) | Event::Code(text) | Event::InlineHtml(text) => words += &text,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => address = Some(dest_url),
            Event::End(TagEnd::Link | TagEnd::Image) => {
                let unshown = address.take().filter(|address| !words.ends_with(&**address));
                words.extend(unshown.map(|address| format!(" ({address})")));
            }
            Event::End(TagEnd::TableCell) => row.push(Cell { markdown: markdown[range].trim(), words: words.clone() }),
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => rows.push(std::mem::take(&mut row)),
            Event::End(TagEnd::Table) => tables.push((range, std::mem::take(&mut rows))),
            _ => {}
        }
    }
    // The parser drops the extra cells of a row that is longer than the header, so such a table is left unchanged.
    let is_whole = |range: &Range<usize>, columns: usize| {
        let cells = |line: &str| line.replace("\\|", "").trim_matches([' ', '\t', '>', '|']).split('|').count();
        markdown[range.clone()].lines().all(|line| cells(line) <= columns)
    };
    tables.retain(|(range, rows)| is_whole(range, rows.first().map_or(0, Vec::len)));
    tables
}

fn render_grid(rows: &[Vec<Cell>]) -> Option<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.iter().map(|row| row.iter().map(|cell| &cell.words)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, COLUMN_GAP)));
    let widths = table.column_max_content_widths();
    let width: usize = widths.iter().map(|&width| usize::from(width) + usize::from(COLUMN_GAP)).sum();
    (width <= MAX_GRID_WIDTH).then(|| code_block(&table.trim_fmt()))
}

fn render_records(rows: &[Vec<Cell>]) -> String {
    let line = |(title, cell): (&Cell, &Cell)| match title.words.trim() {
        _ if cell.markdown.is_empty() => None,
        "" => Some(cell.markdown.to_owned()),
        _ => Some(format!("{}: {}", title.markdown, cell.markdown)),
    };
    match rows {
        [head] => head.iter().map(|cell| cell.markdown).collect::<Vec<_>>().join(", "),
        [head, body @ ..] => {
            let record = |row| head.iter().zip(row).filter_map(line).collect::<Vec<_>>().join("\n");
            body.iter().map(record).collect::<Vec<_>>().join("\n\n")
        }
        [] => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_becomes_a_grid_or_records_and_loses_no_word() {
        let link = "[log](https://ci.example.org/builds/1234567890/steps/test)";
        for (markdown, expected) in [
            (
                "Disks:\n\n| Host | Free |\n|---|--:|\n| **db** | 3% |\n| 東京 | `40%` |\n\nEnd",
                "Disks:\n\n```\nHost  Free\ndb    3%\n東京  40%\n```\n\nEnd",
            ),
            ("> a | b\n> -|-\n> 1 | 2\n", "> ```\n> a  b\n> 1  2\n> ```\n"),
            (&format!("| Job | Log |\n|-|-|\n| a | {link} |\n| b | |"), &format!("Job: a\nLog: {link}\n\nJob: b")),
        ] {
            assert_eq!(rewrite_tables(markdown), expected);
        }
        for unchanged in ["a | b", "```\n| a |\n|---|\n| 1 |\n```", "| a |\n|---|\n| ls | wc |"] {
            assert_eq!(rewrite_tables(unchanged), unchanged);
        }
    }
}
