//! Columns of figures for a terminal, with free text last.

use std::io::{self, Write};

use crate::show;

pub struct Table {
    /// The first row is the headings.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<T: ToString>(headings: impl IntoIterator<Item = T>) -> Self {
        Self { rows: vec![headings.into_iter().map(|heading| heading.to_string()).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// A line under the last column.
    pub fn detail(&mut self, text: String) {
        let mut cells = vec![String::new(); self.rows[0].len() - 1];
        cells.push(text);
        self.rows.push(cells);
    }

    /// Leaves out a column of figures that is blank in every row.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let last = self.rows[0].len() - 1;
        let width = |column: usize| {
            let widest =
                |rows: &[Vec<String>]| rows.iter().map(|row| row[column].chars().count()).max();
            widest(&self.rows[1..]).filter(|&width| width > 0).and(widest(&self.rows))
        };
        let columns: Vec<_> = (0..last).filter_map(|at| Some((at, width(at)?))).collect();
        for row in &self.rows {
            let figures = columns.iter().map(|&(at, width)| format!("  {:>width$}", row[at]));
            let line = format!("{}  {}", figures.collect::<String>(), row[last]);
            writeln!(out, "{}", show::text(line.trim_end()))?;
        }
        Ok(())
    }
}
