//! A terminal's screen as a picture. Blocks and lines are shapes, so that they join up in any font.

use std::fmt::Write;

use vt100::{Cell, Color, Screen};

const CELL_WIDTH: f32 = 8.0;
const CELL_HEIGHT: f32 = 16.0;
const MARGIN: f32 = 12.0;
const INK: &str = "#d8dee9";
const PAPER: &str = "#14171f";

pub fn of(screen: &Screen) -> String {
    let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
    let width = f32::from(columns) * CELL_WIDTH + 2.0 * MARGIN;
    let height = f32::from(rows) * CELL_HEIGHT + 2.0 * MARGIN;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='DejaVu Sans Mono,Menlo,Consolas,monospace' font-size='13.3'>\n\
         <rect width='{width}' height='{height}' rx='8' fill='{PAPER}'/>\n"
    );
    for row in 0..rows {
        let cells: Vec<&Cell> =
            (0..columns).filter_map(|column| screen.cell(row, column)).collect();
        let y = MARGIN + f32::from(row) * CELL_HEIGHT;
        for (x, width, run) in runs(&cells, |a, b| colours(a).1 == colours(b).1) {
            let (_, paper) = colours(run[0]);
            if paper != PAPER {
                svg += &rectangle(x, y, width, CELL_HEIGHT, &paper);
            }
        }
        let is_alike = |a: &Cell, b: &Cell| {
            let are_letters = is_letter(a) && is_letter(b);
            (colours(a).0, a.bold()) == (colours(b).0, b.bold())
                && (are_letters
                    || a.contents() == b.contents() && "─━▁▂▃▄▅▆▇█".contains(a.contents()))
        };
        runs(&cells, is_alike).for_each(|(x, width, run)| svg += &figure(x, y, width, run));
        svg.push('\n');
    }
    svg + "</svg>\n"
}

/// Neighbouring cells that belong together, each run with its left edge and its width.
fn runs<'a>(
    cells: &'a [&'a Cell],
    belong_together: impl Fn(&Cell, &Cell) -> bool,
) -> impl Iterator<Item = (f32, f32, &'a [&'a Cell])> {
    cells.chunk_by(move |a, b| belong_together(a, b)).scan(MARGIN, |x, run| {
        let width = run.len() as f32 * CELL_WIDTH;
        *x += width;
        Some((*x - width, width, run))
    })
}

fn is_letter(cell: &Cell) -> bool {
    cell.contents()
        .chars()
        .next()
        .is_some_and(|c| c != ' ' && !('\u{2500}'..'\u{25a0}').contains(&c))
}

fn figure(x: f32, y: f32, width: f32, run: &[&Cell]) -> String {
    let (ink, _) = colours(run[0]);
    let (right, bottom) = (x + width, y + CELL_HEIGHT);
    let (centre, middle) = (x + CELL_WIDTH / 2.0, y + CELL_HEIGHT / 2.0);
    let line = |path: String| format!("<path d='{path}' fill='none' stroke='{ink}'/>");
    let corner =
        |end_x, end_y| line(format!("M{end_x} {middle}Q{centre} {middle} {centre} {end_y}"));
    match run[0].contents().chars().next().unwrap_or(' ') {
        ' ' => String::new(),
        '─' => line(format!("M{x} {middle}H{right}")),
        '│' => line(format!("M{centre} {y}V{bottom}")),
        '┴' => line(format!("M{x} {middle}H{right}M{centre} {y}V{middle}")),
        '╭' => corner(right, bottom),
        '╮' => corner(x, bottom),
        '╰' => corner(right, y),
        '╯' => corner(x, y),
        '━' => rectangle(x, middle - 2.0, width, 4.0, &ink),
        '╸' => rectangle(x, middle - 2.0, width / 2.0, 4.0, &ink),
        '▏' => rectangle(x, y, 1.0, CELL_HEIGHT, &ink),
        block @ '▁'..='█' => {
            let height = (block as u32 - '▁' as u32 + 1) as f32 * CELL_HEIGHT / 8.0;
            rectangle(x, bottom - height, width, height, &ink)
        }
        _ => {
            let word: String = run.iter().map(|cell| cell.contents()).collect();
            let word = word.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let weight = if run[0].bold() { " font-weight='bold'" } else { "" };
            let baseline = y + CELL_HEIGHT * 0.78;
            format!(
                "<text x='{x}' y='{baseline}' textLength='{width}' fill='{ink}'{weight}>{word}</text>"
            )
        }
    }
}

fn rectangle(x: f32, y: f32, width: f32, height: f32, fill: &str) -> String {
    format!("<path d='M{x} {y}h{width}v{height}H{x}z' fill='{fill}' shape-rendering='crispEdges'/>")
}

/// The ink and the paper.
fn colours(cell: &Cell) -> (String, String) {
    let (ink, paper) = (hex(cell.fgcolor(), INK), hex(cell.bgcolor(), PAPER));
    if cell.inverse() { (paper, ink) } else { (ink, paper) }
}

/// The interface uses only the fixed colours of the 256, and the terminal's defaults.
fn hex(colour: Color, default: &str) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let channels = match colour {
        Color::Idx(grey @ 232..) => [8 + 10 * (grey - 232); 3],
        Color::Idx(index @ 16..) => [36, 6, 1].map(|place| level((index - 16) / place % 6)),
        _ => return default.into(),
    };
    channels.iter().fold("#".into(), |mut hex, channel| {
        _ = write!(hex, "{channel:02x}");
        hex
    })
}
