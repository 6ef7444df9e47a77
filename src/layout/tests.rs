use std::path::Path;

use super::*;
use crate::optics::{MeshKind, Tap};
use crate::spec::Process;

pub(crate) fn load_processes() -> [ChipProcess; 2] {
    ["siepic-ebeam", "cornerstone-soi220"]
        .map(|name| Process::load(name, Path::new("")).unwrap().into_chip_process().unwrap())
}

fn build_delay_line(core: usize, first_mode: usize, lengths_mm: &[f64]) -> DelayLine {
    let build_tap = |(index, &length): (usize, &f64)| Tap {
        delay: Default::default(),
        length: Length::from_si(length / 1e3),
        split: 1.0 / (lengths_mm.len() - index) as f64,
    };
    DelayLine { core, first_mode, taps: lengths_mm.iter().enumerate().map(build_tap).collect() }
}

#[test]
fn delay_lines_increase_area_and_invalid_lines_are_rejected() {
    let ([siepic, shuttle], core) = (load_processes(), Core::new(MeshKind::Clements, 4).unwrap());
    let [size_without_lines, size_with_line] = [&[][..], &[build_delay_line(0, 1, &[0.0, 2.0, 60.0])]]
        .map(|lines| compute_required_size(&core, 1, lines, &siepic).unwrap());
    assert!(
        size_with_line.width.si() * size_with_line.height.si()
            > size_without_lines.width.si() * size_without_lines.height.si()
    );
    for (lines, rule, cause) in [
        (vec![build_delay_line(0, 0, &[0.0, 6000.0])], "die-size", "with delay lines"),
        (vec![build_delay_line(0, 0, &[0.0, 0.1])], "layout", "100.0 µm between two taps"),
        (vec![build_delay_line(0, 0, &[0.0, f64::NAN])], "layout", "between two taps"),
        (vec![build_delay_line(0, 3, &[0.0, 2.0])], "layout", "of 4 modes"),
        (vec![build_delay_line(1, 0, &[0.0, 2.0])], "layout", "within 1 cores"),
        (vec![build_delay_line(0, 1, &[0.0, 2.0]), build_delay_line(0, 0, &[0.0, 2.0])], "layout", "shares a mode"),
    ] {
        let violation = draw(&core, 1, &lines, &shuttle, "").unwrap_err();
        assert!(violation.rule == rule && violation.message.contains(cause), "{violation:?}");
        assert_eq!(compute_required_size(&core, 1, &lines, &shuttle), Err(violation));
    }
}
