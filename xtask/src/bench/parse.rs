//! Reads figures from each benchmark's output.

use super::Figure;

fn figure(row: impl Into<String>, value: f64, unit: &str) -> Figure {
    Figure {
        row: row.into(),
        value,
        unit: unit.into(),
    }
}

/// Lines of `name value unit`.
pub fn plain(output: &str, _seconds: f64) -> Vec<Figure> {
    let line = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [row, value, unit] => Some(figure(row, value.parse().ok()?, unit)),
        _ => None,
    };
    output.lines().filter_map(line).collect()
}

/// The words of a line, if all are numbers.
fn numbers(line: &str) -> Option<Vec<f64>> {
    line.split_whitespace()
        .map(|word| word.parse().ok())
        .collect()
}

/// PingPong's time, and a collective's time on its slowest rank.
pub fn imb(output: &str, _seconds: f64) -> Vec<Figure> {
    let mut figures = Vec::new();
    for section in output.split("# Benchmarking ").skip(1) {
        let name = section.split_whitespace().next().unwrap_or_default();
        for line in section.lines().filter_map(numbers) {
            // An empty collective does nothing, in less time than IMB prints.
            if let [bytes, _, time, _] | [bytes @ (1.0..), _, _, time, _] = line[..] {
                figures.push(figure(format!("{name} {bytes} B"), time, "us"));
            }
        }
    }
    figures
}

/// The typical latency, or the average bandwidth, which perftest gives in MiB/s.
pub fn perftest(tool: &str, output: &str) -> Option<Figure> {
    let line = output
        .lines()
        .filter_map(numbers)
        .find(|line| line.len() >= 5)?;
    Some(match tool.ends_with("_lat") {
        true => figure(tool, line[4], "us"),
        false => figure(tool, line[3] * 1.048_576, "MB/s"),
    })
}

/// The instructions that callgrind collected, for each of the program's calls.
pub fn callgrind(row: &str, output: &str) -> Option<Figure> {
    let (_, rest) = output.split_once("Collected : ")?;
    let total: f64 = rest.lines().next()?.parse().ok()?;
    let calls = plain(output, 0.0)
        .into_iter()
        .find(|it| it.row == "calls")?;
    Some(figure(row, total / calls.value, "instructions"))
}
