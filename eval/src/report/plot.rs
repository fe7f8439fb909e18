//! Draws curves, with their intervals as bands, in SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

use super::model::{MODEL_RANKS, Model};
use crate::catalogue::{Experiment, Metric};
use crate::results::Measurement;
use crate::units::Unit;

/// Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// The colour of the curve at `index`.
pub fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

/// An axis whose ticks are round in its unit.
#[derive(Clone)]
struct Axis {
    unit: Unit,
    /// In order; the first and the last are its ends.
    ticks: Vec<f64>,
    /// Where 0 is drawn if the axis is logarithmic.
    floor: Option<f64>,
}

impl Axis {
    /// An axis from 0 if that shows all of `values` well, else a logarithmic one.
    fn for_values(unit: Unit, values: &[f64]) -> Self {
        let (least, most) = extremes(values);
        if unit == Unit::Fraction {
            return Self {
                unit,
                ticks: vec![0.0, 0.25, 0.5, 0.75, 1.0],
                floor: None,
            };
        }
        if most > 20.0 * least || unit == Unit::Bytes {
            return Self::logarithmic(unit, if unit == Unit::Bytes { 4.0 } else { 10.0 }, values);
        }
        let decade = 10_f64.powf((most / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|digit| digit * decade)
            .into_iter()
            .find(|step| most <= 6.0 * step);
        let step = step.unwrap_or(10.0 * decade);
        let ticks = (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step);
        Self {
            unit,
            ticks: ticks.collect(),
            floor: None,
        }
    }

    fn logarithmic(unit: Unit, base: f64, values: &[f64]) -> Self {
        let (least, most) = extremes(values);
        let first = (least.log(base) + 1e-9).floor() as i32;
        let last = ((most.log(base) - 1e-9).ceil() as i32).max(first + 1);
        let stride = ((last - first) as usize).div_ceil(6);
        let powers = (first..last + stride as i32).step_by(stride);
        let mut ticks: Vec<_> = powers.map(|power| base.powi(power)).collect();
        let mut floor = ticks[0];
        if values.contains(&0.0) {
            floor /= base.powf(stride as f64 / 2.0);
            ticks.insert(0, 0.0);
        }
        Self {
            unit,
            ticks,
            floor: Some(floor),
        }
    }

    /// An axis for times and rates, or one for sizes and counts, which are powers of two, that ends at the largest.
    fn for_places(unit: Unit, places: &[f64]) -> Self {
        if matches!(unit, Unit::Seconds | Unit::BytesPerSecond) {
            return Self::logarithmic(unit, 10.0, places);
        }
        let most = extremes(places).1;
        let mut axis =
            Self::logarithmic(unit, if most == MODEL_RANKS { 10.0 } else { 2.0 }, places);
        let step = axis.ticks[axis.ticks.len() - 1] / axis.ticks[axis.ticks.len() - 2];
        if axis.ticks.len() > 2 {
            axis.ticks
                .retain(|&tick| tick * step.sqrt() <= most * 1.001);
            axis.ticks.push(most);
        }
        axis
    }
}

/// The least and the greatest of the values above 0.
fn extremes(values: &[f64]) -> (f64, f64) {
    let positive = || {
        values
            .iter()
            .filter(|&&value| value > 0.0)
            .map(|value| value.max(1e-12))
    };
    (
        positive().reduce(f64::min).unwrap_or(1.0),
        positive().reduce(f64::max).unwrap_or(1.0),
    )
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let place = |value: f64| self.floor.map_or(value, |floor| value.max(floor).ln());
        let Range { start, end } = self.range();
        let share = (place(*value) - place(start)) / (place(end) - place(start));
        first + (share.clamp(0.0, 1.0) * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0]..self.ticks[self.ticks.len() - 1]
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.unit.show(*value)
    }
}

/// Draws `curves`, of which there is one at least. Those of memory go on, dashed, as the model.
pub fn plot(curves: &[Vec<&Measurement>]) -> Result<String> {
    let metric = curves[0][0].key.metric;
    let x = |point: &Measurement| metric.x_value(point.key.x.unwrap_or(0));
    let model = |curve: &Vec<&Measurement>| {
        let model = Model::fit(curve).filter(|_| metric.experiment() == Experiment::Memory)?;
        let ranks = (0..=16).map(|step| {
            model.ranks.powf(1.0 - f64::from(step) / 16.0)
                * MODEL_RANKS.powf(f64::from(step) / 16.0)
        });
        Some(
            ranks
                .map(|ranks| (ranks, model.at(ranks)))
                .collect::<Vec<_>>(),
        )
    };
    let measured = curves
        .iter()
        .flatten()
        .map(|point| (x(point), point.median()));
    let (places, values): (Vec<_>, Vec<_>) = measured
        .chain(curves.iter().filter_map(model).flatten())
        .unzip();

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (540, 310)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(10)
        .margin_right(28)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(
            Axis::for_places(metric.x_unit(), &places),
            Axis::for_values(metric.unit(), &values),
        )?;
    chart
        .configure_mesh()
        .x_desc(metric.x_title())
        .label_style(("sans-serif", 15))
        .bold_line_style(BLACK.mix(0.1))
        .light_line_style(TRANSPARENT)
        .axis_style(BLACK.mix(0.4))
        .draw()?;
    for (index, curve) in curves.iter().enumerate() {
        let colour = colour(index);
        let lows = curve.iter().map(|point| (x(point), point.estimate().low));
        let highs = curve
            .iter()
            .rev()
            .map(|point| (x(point), point.estimate().high));
        chart.draw_series([Polygon::new(
            lows.chain(highs).collect::<Vec<_>>(),
            colour.mix(0.12),
        )])?;
        let medians = curve.iter().map(|point| (x(point), point.median()));
        chart
            .draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(3))?;
        if let Some(points) = model(curve) {
            chart.draw_series(DashedLineSeries::new(points, 5, 5, colour.stroke_width(2)))?;
        }
    }
    if let (Metric::TimeByLatency, [first, .., last]) = (metric, &curves[0][..]) {
        let tolerated = [first, last].map(|end| (x(end), 1.05 * first.median()));
        chart.draw_series(DashedLineSeries::new(
            tolerated,
            5,
            5,
            BLACK.mix(0.6).into(),
        ))?;
    }
    area.present()?;
    drop(chart);
    drop(area);
    Ok(svg)
}

#[test]
fn ticks_are_round_and_cover_the_values() {
    let ticks = |axis: Axis| {
        axis.ticks
            .iter()
            .map(|tick| axis.format_ext(tick))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        ticks(Axis::for_values(Unit::Seconds, &[2e-7, 3e-5])),
        "100 ns, 1 µs, 10 µs, 100 µs"
    );
    assert_eq!(
        ticks(Axis::for_values(Unit::Count, &[3.0, 7.0])),
        "0, 2, 4, 6, 8"
    );
    let sizes = Axis::for_places(Unit::Bytes, &[0.0, 1.0, 1048576.0]);
    assert_eq!(ticks(sizes), "0 B, 1 B, 16 B, 256 B, 4 KiB, 64 KiB, 1 MiB");
}
