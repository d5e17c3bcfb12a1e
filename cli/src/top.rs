//! `resilience top`.

use std::cmp::Reverse;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::ensure;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Row};
use ratatui::{DefaultTerminal, Frame};
use resilience::rules::parse_duration;
use resilience::{BreakerState, Engine, ResourceStats, Stats};

use crate::report;
use crate::segment::Segment;
use crate::table::{Align, GAP, Table, duration_cell};

/// The longest that a signal goes unnoticed.
const SIGNAL_POLL: Duration = Duration::from_millis(100);
const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// The room that names keep when the other columns want it all.
const MIN_NAME_WIDTH: usize = 16;
/// The columns of the resource table that a narrow terminal goes without, the first first.
const SPARE_COLUMNS: [&str; 5] = ["PASSED", "P99.5", "P50", "FAIL/S", "ACTIVE"];

/// Watch a segment live
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    segment: Segment,
    /// The time between readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    #[command(flatten)]
    keys: report::KeysArg,
}

struct View {
    engine: Engine,
    stats: Stats,
    /// The reading that totals count from, once the user has zeroed them.
    zeroed: Option<(Instant, Stats)>,
    is_sorted_by_name: bool,
    first_row: usize,
    page_rows: usize,
}

fn is_open(resource: &ResourceStats) -> bool {
    resource.breaker.is_some_and(|state| state != BreakerState::Closed)
}

/// Draws as much of a table as fits. Spare columns go first, and then the first column shrinks.
fn draw_table(frame: &mut Frame<'_>, area: Rect, table: &Table, style: impl Fn(usize) -> Style) {
    let mut widths = table.widths();
    let mut shown: Vec<usize> = (0..widths.len()).collect();
    let room_for_first = |shown: &[usize]| {
        let others: usize = shown[1..].iter().map(|at| widths[*at] + GAP).sum();
        usize::from(area.width).saturating_sub(others)
    };
    let least = widths[0].min(MIN_NAME_WIDTH);
    for spare in SPARE_COLUMNS {
        if room_for_first(&shown) < least {
            shown.retain(|at| table.columns[*at].0 != spare);
        }
    }
    widths[0] = room_for_first(&shown).clamp(least, widths[0]);
    let aligned = |at: usize, text: &str| match table.columns[at].1 {
        Align::Left => Line::from(text.to_owned()),
        Align::Right => Line::from(text.to_owned()).right_aligned(),
    };
    let rows = table.rows().iter().enumerate().map(|(number, row)| {
        Row::new(shown.iter().map(|at| aligned(*at, &row[*at]))).style(style(number))
    });
    let constraints = shown.iter().map(|at| match shown.last() == Some(at) {
        true => Constraint::Fill(1),
        false => Constraint::Length(widths[*at] as u16),
    });
    let header = Row::new(shown.iter().map(|at| aligned(*at, table.columns[*at].0))).reversed();
    let widget = widgets::Table::new(rows, constraints).header(header).column_spacing(GAP as u16);
    frame.render_widget(widget, area);
}

impl View {
    fn refresh(&mut self, args: &Args) -> anyhow::Result<()> {
        // A service that was restarted may have made a new segment under the same name.
        if self.engine.is_segment_deleted()
            && let Ok(engine) = args.segment.look()
        {
            (self.engine, self.zeroed) = (engine, None);
        }
        self.stats = args.keys.stats(&self.engine)?;
        Ok(())
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let (hot_keys, events) = (report::hot_keys(&self.stats), report::events(&self.engine));
        let lower_rows = 1 + hot_keys.rows().len().max(events.rows().len()) as u16;
        let [headline, main, _, lower, help] = Layout::vertical([
            Constraint::Length(2),
            Constraint::Fill(1),
            Constraint::Length(1),
            Constraint::Length(lower_rows.min(frame.area().height / 3)),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        frame.render_widget(report::headline(&self.engine, &self.stats).bold(), headline);

        let mut resources: Vec<_> = self.stats.resources.iter().collect();
        if !self.is_sorted_by_name {
            resources
                .sort_by_key(|it| Reverse((is_open(it), it.recent.refused, it.recent.admitted)));
        }
        self.page_rows = usize::from(main.height.saturating_sub(1));
        self.first_row = self.first_row.min(resources.len().saturating_sub(self.page_rows));
        let page = &resources[self.first_row..resources.len().min(self.first_row + self.page_rows)];
        let before = self.zeroed.as_ref().map(|(_, stats)| stats);
        let table = report::resources(page.iter().copied(), before);
        draw_table(frame, main, &table, |row| match page[row] {
            resource if is_open(resource) => Style::new().red(),
            resource if resource.recent.refused > 0 => Style::new().yellow(),
            _ => Style::new(),
        });

        let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).areas(lower);
        draw_table(frame, left, &hot_keys, |_| Style::new());
        draw_table(frame, right, &events, |_| Style::new());

        let totals = match &self.zeroed {
            Some((time, _)) => {
                format!("a all totals (now the last {})", duration_cell(time.elapsed()))
            }
            None => "z zero totals".to_owned(),
        };
        let order = if self.is_sorted_by_name { "trouble" } else { "name" };
        let (first, all) = (self.first_row + page.len().min(1), resources.len());
        let last = self.first_row + page.len();
        let keys = format!("q quit  s sort by {order}  {totals}  arrows: {first}-{last} of {all}");
        frame.render_widget(keys.dim(), help);
    }

    /// Returns whether to go on.
    fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('s') => self.is_sorted_by_name ^= true,
            KeyCode::Char('z') => self.zeroed = Some((Instant::now(), self.stats.clone())),
            KeyCode::Char('a') => self.zeroed = None,
            KeyCode::Down | KeyCode::Char('j') => self.first_row += 1,
            KeyCode::Up | KeyCode::Char('k') => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::PageDown => self.first_row += self.page_rows,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(self.page_rows),
            KeyCode::Home => self.first_row = 0,
            KeyCode::End => self.first_row = self.stats.resources.len(),
            _ => {}
        }
        true
    }

    fn watch(&mut self, args: &Args, terminal: &mut DefaultTerminal) -> anyhow::Result<()> {
        let is_signalled = crate::os::catch_stop_requests()?;
        let (mut read_at, mut is_stale) = (Instant::now(), true);
        while !is_signalled() {
            if read_at.elapsed() >= args.interval {
                self.refresh(args)?;
                (read_at, is_stale) = (Instant::now(), true);
            }
            if is_stale {
                terminal.draw(|frame| self.draw(frame))?;
            }
            is_stale =
                event::poll(args.interval.saturating_sub(read_at.elapsed()).min(SIGNAL_POLL))?;
            if is_stale
                && let Event::Key(key) = event::read()?
                && !key.is_release()
                && !self.press(key)
            {
                break;
            }
        }
        Ok(())
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(args.interval >= MIN_INTERVAL, "--interval must be at least {MIN_INTERVAL:?}");
    let engine = args.segment.look()?;
    ensure!(io::stdout().is_terminal(), "top needs a terminal; `resilience stats` prints once");
    let stats = args.keys.stats(&engine)?;
    let mut view =
        View { engine, stats, zeroed: None, is_sorted_by_name: false, first_row: 0, page_rows: 0 };
    let watched = ratatui::try_init()
        .map_err(anyhow::Error::from)
        .and_then(|mut terminal| view.watch(args, &mut terminal));
    ratatui::try_restore()?;
    watched
}
