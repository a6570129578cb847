//! Lays a report out as one page of HTML, which has no script and fetches nothing.
//!
//! Every text goes through maud, which escapes it. Only the style sheets do not.

mod chart;
mod curves;
mod features;

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use self::chart::figure;
use super::MAX_OUTPUTS;
use super::figures::{Report, SegmentTable};
use crate::Measurement;
use crate::base::error::printable;
use crate::model::inspect::BASE_STYLE;

impl Report {
    /// A page with all the figures, which fetches nothing and runs no script.
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "arrowwood report" }
                    style { (PreEscaped(BASE_STYLE)) (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "Model report on " (count(self.rows)) " rows" }
                    main {
                        div.pair { (self.metrics_section()) (self.recipe_section()) }
                        @for output in &self.outputs { (curves::section(output)) }
                        @if self.output_count > MAX_OUTPUTS {
                            p.note { "The charts show the first " (MAX_OUTPUTS) " of the model's " (self.output_count) " outputs." }
                        }
                        (features::importance(self))
                        @if !self.dependence.is_empty() { (features::dependence(self)) }
                        (features::constraints(&self.constraints))
                        @for table in &self.segments { (segments(table)) }
                    }
                }
            }
        };
        page.into_string() + "\n"
    }

    fn metrics_section(&self) -> Markup {
        html! {
            section #metrics {
                h2 { "Metrics on these rows" }
                table { @for measurement in self.metrics.iter().flat_map(Measurement::with_outputs) {
                    tr { th { (name(&measurement.metric)) } td.number { (figure(measurement.value)) } }
                } }
            }
        }
    }

    fn recipe_section(&self) -> Markup {
        html! {
            section #recipe {
                h2 { "Recipe" }
                dl { @for (heading, text) in &self.recipe { dt { bdi { (heading) } } dd { bdi { (text) } } } }
                details { summary { "The features" } p.names { @for feature in &self.features { (name(feature)) " " } } }
            }
        }
    }
}

fn segments(SegmentTable { by, count: all, figures, segments }: &SegmentTable) -> Markup {
    html! {
        section.segments {
            h2 { "Segments by" @for column in by { " " (name(column)) } }
            @if segments.len() < *all {
                p.note { "These are the largest " (segments.len()) " of " (count(*all as u64)) " segments." }
            }
            div.scroll { table {
                tr {
                    @for column in by { th { (name(column)) } }
                    th.number { "rows" }
                    @for heading in figures { th.number { (name(heading)) } }
                }
                @for segment in segments {
                    tr {
                        @for text in &segment.values { th { (value(text.as_deref())) } }
                        td.number { (count(segment.rows)) }
                        @for &number in &segment.figures { td.number { (figure(number)) } }
                    }
                }
            } }
        }
    }
}

/// A user's text. It is isolated, so that text which runs from right to left cannot reorder its neighbours.
fn name(text: &str) -> Markup {
    html! { bdi.text { (printable(text)) } }
}

/// A value of a column, which may be missing.
fn value(text: Option<&str>) -> Markup {
    text.map_or_else(|| html! { i { "missing" } }, name)
}

/// A chart with its title, and a note on how to read it.
fn panel(title: impl Render, content: Markup, note: &str) -> Markup {
    html! { figure { figcaption { (title) } (content) @if !note.is_empty() { p.note { (note) } } } }
}

/// A whole number, with commas between its thousands.
fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
