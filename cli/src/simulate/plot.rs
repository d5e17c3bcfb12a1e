//! Draws a timeline as SVG: for each resource, stacked rates above a strip of breaker state, and
//! with a server also its goodput and latency.

use std::fmt::{self, Write};

use resilience::{BreakerState, Reason};

use super::timeline::{Cell, SECOND_NS, Timeline, Track};
use crate::text::printable;

const WIDTH: f64 = 860.0;
const LEFT: f64 = 70.0;
const PLOT_WIDTH: f64 = WIDTH - LEFT - 24.0;
const PLOT_HEIGHT: f64 = 130.0;
const STRIP_HEIGHT: f64 = 12.0;
const PANEL_HEIGHT: f64 = 212.0;
const LATENCY_HEIGHT: f64 = 56.0;
/// What a panel gains with latency, its label included.
const LATENCY_ROOM: f64 = LATENCY_HEIGHT + 30.0;
const LINE_COLOUR: &str = "#000";
const MAX_BARS: usize = 128;
/// Bars under a second wide show a limit's bursts and not its rate, so only short runs get them.
const MIN_BARS: usize = 10;
const MAX_TITLE_CHARACTERS: usize = 40;
/// Okabe and Ito's colours, which colour-blind readers can tell apart, in the order of a cell.
const COLOURS: [&str; 1 + Reason::ALL.len()] =
    ["#0072b2", "#444444", "#cc79a7", "#d55e00", "#56b4e9", "#e69f00", "#999999", "#009e73"];

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The least of 1, 2 or 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|digit| digit * power >= least).unwrap_or(10.0) * power
}

/// The multiples of `step` up to `end`, with their labels.
fn ticks(step: f64, end: f64) -> impl Iterator<Item = (f64, String)> {
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    (0..=(end / step + 1e-9) as u32).map(move |count| {
        let value = f64::from(count) * step;
        (value, format!("{value:.decimals$}"))
    })
}

fn has_answers(track: &Track) -> bool {
    track.cells.iter().any(|cell| cell.answered > 0)
}

fn panel_height(track: &Track) -> f64 {
    PANEL_HEIGHT + if has_answers(track) { LATENCY_ROOM } else { 0.0 }
}

struct Canvas {
    svg: String,
    cell_seconds: f64,
    cells_per_bar: usize,
    /// The last bar may have fewer than the others.
    cells: usize,
}

impl Canvas {
    fn rect(&mut self, [x, y, width, height]: [f64; 4], fill: &str) -> fmt::Result {
        writeln!(
            self.svg,
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{fill}"/>"#
        )
    }

    fn text(&mut self, x: f64, y: f64, class: &str, text: &str) -> fmt::Result {
        writeln!(self.svg, r#"<text x="{x:.1}" y="{y:.1}" class="{class}">{}</text>"#, escape(text))
    }

    fn x_of(&self, cell: usize) -> f64 {
        LEFT + PLOT_WIDTH * cell as f64 / self.cells as f64
    }

    /// A step for each bar, and a gap for one that has no height.
    fn line(&mut self, heights: impl Iterator<Item = Option<f64>>) -> fmt::Result {
        write!(self.svg, r#"<path fill="none" stroke="{LINE_COLOUR}" stroke-width="2" d=""#)?;
        let mut is_drawing = false;
        for (at, y) in heights.enumerate() {
            let [left, right] =
                [at, at + 1].map(|bar| self.x_of(self.cells.min(bar * self.cells_per_bar)));
            match y {
                Some(y) if is_drawing => write!(self.svg, "V{y:.1}H{right:.1}")?,
                Some(y) => write!(self.svg, "M{left:.1} {y:.1}H{right:.1}")?,
                None => {}
            }
            is_drawing = y.is_some();
        }
        writeln!(self.svg, r#""/>"#)
    }

    /// Draws the grid for values up to `peak`, and returns where a value lies on it.
    fn grid(
        &mut self,
        [top, height]: [f64; 2],
        peak: f64,
        most_steps: f64,
        unit: &str,
    ) -> Result<impl Fn(f64) -> f64 + use<>, fmt::Error> {
        let peak = if peak > 0.0 { peak } else { 1.0 };
        let step = round_step(peak / most_steps);
        let ceiling = (peak / step).ceil() * step;
        let y_of = move |value: f64| top + height * (1.0 - value / ceiling);
        for (value, label) in ticks(step, ceiling) {
            self.rect([LEFT, y_of(value) - 0.5, PLOT_WIDTH, 1.0], "#e2e2e2")?;
            self.text(LEFT - 8.0, y_of(value) + 4.0, "end", &label)?;
        }
        self.text(LEFT - 8.0, top - 12.0, "end", unit)?;
        Ok(y_of)
    }

    fn title_and_legend(&mut self, track: &Track, y: f64) -> fmt::Result {
        let mut title: String = track.resource.chars().take(MAX_TITLE_CHARACTERS).collect();
        if title.len() < track.resource.len() {
            title += "...";
        }
        self.text(LEFT, y, "title", &title)?;
        let names = Reason::ALL.map(|reason| format!("refused: {reason}"));
        let names: Vec<_> = ["admitted".to_owned()].into_iter().chain(names).collect();
        let (total, mut x) = (Cell::merged(&track.cells), LEFT + PLOT_WIDTH);
        if has_answers(track) {
            x -= 74.0;
            self.rect([x, y - 6.0, 10.0, 2.0], LINE_COLOUR)?;
            self.text(x + 14.0, y, "start", "goodput")?;
        }
        for at in (0..names.len()).rev().filter(|at| total.calls[*at] > 0) {
            x -= 30.0 + 6.2 * names[at].len() as f64;
            self.rect([x, y - 10.0, 10.0, 10.0], COLOURS[at])?;
            self.text(x + 14.0, y, "start", &names[at])?;
        }
        Ok(())
    }

    fn rates(&mut self, track: &Track, top: f64) -> fmt::Result {
        let rates = |cells: &[Cell]| {
            let seconds = self.cell_seconds * cells.len() as f64;
            Cell::merged(cells).calls.map(|calls| calls as f64 / seconds)
        };
        let bars: Vec<_> =
            track.cells[..self.cells].chunks(self.cells_per_bar).map(rates).collect();
        let peak = bars.iter().map(|bar| bar.iter().sum()).fold(0.0, f64::max);
        let y_of = self.grid([top, PLOT_HEIGHT], peak, 4.0, "calls/s")?;
        // Each layer is drawn down to the axis, and the lower ones then cover it.
        for (layer, colour) in COLOURS.iter().enumerate().rev() {
            if bars.iter().all(|bar| bar[layer] == 0.0) {
                continue;
            }
            write!(self.svg, r#"<path fill="{colour}" d="M{LEFT} {:.1}"#, y_of(0.0))?;
            for (at, bar) in bars.iter().enumerate() {
                let rate = bar[..=layer].iter().sum();
                let right = self.x_of(self.cells.min((at + 1) * self.cells_per_bar));
                write!(self.svg, "V{:.1}H{right:.1}", y_of(rate))?;
            }
            writeln!(self.svg, r#"V{:.1}Z"/>"#, y_of(0.0))?;
        }
        if has_answers(track) {
            let cell_seconds = self.cell_seconds;
            self.line(track.cells[..self.cells].chunks(self.cells_per_bar).map(|cells| {
                Some(y_of(Cell::merged(cells).good as f64 / (cell_seconds * cells.len() as f64)))
            }))?;
        }
        Ok(())
    }

    /// Returns the height that it took.
    fn latency(&mut self, track: &Track, top: f64) -> Result<f64, fmt::Error> {
        if !has_answers(track) {
            return Ok(0.0);
        }
        let bars = track.cells[..self.cells].chunks(self.cells_per_bar).map(Cell::merged);
        let means: Vec<_> = bars
            .map(|bar| (bar.answered > 0).then(|| bar.latency_seconds / bar.answered as f64))
            .collect();
        let peak = means.iter().flatten().copied().fold(0.0, f64::max);
        let (scale, unit) = if peak < 1.0 { (1000.0, "ms") } else { (1.0, "s") };
        let top = top + LATENCY_ROOM - LATENCY_HEIGHT;
        let y_of = self.grid([top, LATENCY_HEIGHT], peak * scale, 2.0, unit)?;
        self.text(LEFT, top - 12.0, "start", "mean latency")?;
        self.line(means.into_iter().map(|mean| Some(y_of(mean? * scale))))?;
        Ok(LATENCY_ROOM)
    }

    /// Returns the height that it took.
    fn breaker(&mut self, track: &Track, top: f64) -> Result<f64, fmt::Error> {
        let mut last = None;
        let states: Vec<_> = track.cells[..self.cells]
            .iter()
            .map(|cell| {
                last = cell.breaker.or(last);
                if cell.was_open { Some(BreakerState::Open) } else { last }
            })
            .collect();
        if last.is_none() {
            return Ok(0.0);
        }
        self.text(LEFT - 8.0, top + STRIP_HEIGHT - 2.0, "end", "breaker")?;
        let mut start = 0;
        for run in states.chunk_by(PartialEq::eq) {
            let (left, right) = (self.x_of(start), self.x_of(start + run.len()));
            start += run.len();
            let (name, colour) = match run[0] {
                Some(BreakerState::Closed) => ("closed", "#bfe6d9"),
                Some(BreakerState::HalfOpen) => ("half-open", "#f0e442"),
                Some(BreakerState::Open) => ("open", "#f0a070"),
                None => continue,
            };
            self.rect([left, top, right - left, STRIP_HEIGHT], colour)?;
            if right - left > 6.0 * name.len() as f64 {
                self.text((left + right) / 2.0, top + STRIP_HEIGHT - 2.5, "state", name)?;
            }
        }
        Ok(STRIP_HEIGHT + 5.0)
    }

    fn panel(&mut self, track: &Track, top: f64) -> fmt::Result {
        self.title_and_legend(track, top + 22.0)?;
        self.rates(track, top + 38.0)?;
        let mut bottom = top + 38.0 + PLOT_HEIGHT;
        bottom += self.breaker(track, bottom + 7.0)?;
        let labels_y = bottom + self.latency(track, bottom)? + 18.0;
        let seconds = self.cell_seconds * self.cells as f64;
        let (unit_seconds, unit) = match seconds {
            ..600.0 => (1.0, "s"),
            ..36_000.0 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        let end = seconds / unit_seconds;
        for (time, label) in ticks(round_step(end / 10.0), end) {
            let x = LEFT + PLOT_WIDTH * time / end;
            self.text(x, labels_y, "middle", &format!("{label} {unit}"))?;
        }
        Ok(())
    }
}

pub fn svg(timeline: &Timeline) -> Result<String, fmt::Error> {
    let used = timeline.cells_used.max(1);
    let mut cells_per_bar = 1;
    while used / cells_per_bar > MAX_BARS
        || timeline.cell_ns * (cells_per_bar as u64) < SECOND_NS
            && used / cells_per_bar >= 2 * MIN_BARS
    {
        cells_per_bar *= 2;
    }
    let cells_per_second = SECOND_NS.div_ceil(timeline.cell_ns) as usize;
    let mut canvas = Canvas {
        svg: String::new(),
        cell_seconds: timeline.cell_ns as f64 / SECOND_NS as f64,
        cells_per_bar,
        cells: used.next_multiple_of(cells_per_bar.min(cells_per_second)),
    };
    let footnote = match (timeline.cells_used, timeline.is_partial) {
        (0, _) => Some("There were no calls."),
        (_, true) => Some("More resources were called. Choose among them with --plot-resource."),
        _ => None,
    };
    let panels_height = timeline.tracks.iter().map(panel_height).sum::<f64>();
    let height = panels_height + if footnote.is_some() { 30.0 } else { 4.0 };
    writeln!(
        canvas.svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<title>Admitted calls, refused calls and breaker state over time</title>
<style>text{{font:12px sans-serif;fill:#333}}.title{{font-size:14px;font-weight:bold}}.end{{text-anchor:end}}.middle,.state{{text-anchor:middle}}.state{{font-size:10px}}</style>"#
    )?;
    canvas.rect([0.0, 0.0, WIDTH, height], "#fff")?;
    let mut top = 0.0;
    for track in &timeline.tracks {
        canvas.panel(track, top)?;
        top += panel_height(track);
    }
    if let Some(footnote) = footnote {
        canvas.text(LEFT, panels_height + 18.0, "start", footnote)?;
    }
    Ok(canvas.svg + "</svg>\n")
}
