//! `phasewright schedule`

use std::str::FromStr;

use super::OutputFlags;
use crate::base::error::{Error, Result};
use crate::base::units::{Loss, Rate};
use crate::flow;
use crate::ir::Window;
use crate::spec::DesignSpec;

#[derive(clap::Args)]
pub(crate) struct ScheduleArguments {
    /// The image's size in pixels
    #[arg(long, value_name = "HxW")]
    input: AxisPair,
    /// The kernel's size in taps
    #[arg(long, value_name = "HxW")]
    kernel: AxisPair,
    /// Pixels from one output to the next: one number, or HxW
    #[arg(long, value_name = "S", default_value = "1")]
    stride: AxisPair,
    /// Zeros on each side
    #[arg(long, value_name = "P", default_value = "0")]
    padding: AxisPair,
    /// Pixels from one tap to the next
    #[arg(long, value_name = "D", default_value = "1")]
    dilation: AxisPair,
    /// A built-in process or a process file [default: siepic-ebeam]
    #[arg(long, value_name = "NAME|FILE")]
    fab: Option<String>,
    /// Symbol rate, such as "25 GBd" [default: 10 GBd]
    #[arg(long, value_name = "RATE")]
    symbol_rate: Option<Rate>,
    /// Maximum loss of an optical delay line's weakest tap, in excess of an equal split [default: 6 dB]
    #[arg(long, value_name = "LOSS")]
    max_delay_loss: Option<Loss>,
    #[command(flatten)]
    printing: OutputFlags,
}

/// A vertical and a horizontal value, in that order.
#[derive(Clone, Copy)]
struct AxisPair([usize; 2]);

/// Computes and prints the delay lines of one convolution.
pub(crate) fn run(flags: ScheduleArguments) -> Result<bool> {
    let window = Window {
        strides: flags.stride.0,
        dilations: flags.dilation.0,
        pads_before: flags.padding.0,
        pads_after: flags.padding.0,
        ..Window::new(flags.input.0, flags.kernel.0)
    };
    let mut spec = DesignSpec { fab: flags.fab, max_delay_loss: flags.max_delay_loss, ..DesignSpec::default() };
    spec.system.symbol_rate = flags.symbol_rate.unwrap_or(spec.system.symbol_rate);
    let plan = flow::schedule_convolution(window, &spec)?;
    flags.printing.print_result(&plan, &plan)?;
    Ok(true)
}

impl FromStr for AxisPair {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (vertical, horizontal) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
        let pair = vertical.trim().parse().and_then(|vertical| Ok(Self([vertical, horizontal.trim().parse()?])));
        pair.map_err(|_| Error::new("expected an integer, or two integers as in 28x32"))
    }
}
