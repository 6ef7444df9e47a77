//! Wildcard matching and natural ordering of file and array names.

/// Returns whether `name` matches `pattern`, in which each `*` matches any text.
pub(crate) fn matches_glob(pattern: &str, name: &str) -> bool {
    let Some(((prefix, _), (middle, suffix))) = pattern.split_once('*').zip(pattern.rsplit_once('*')) else {
        return pattern == name;
    };
    let remainder = name.strip_prefix(prefix).and_then(|remainder| remainder.strip_suffix(suffix));
    middle.split('*').skip(1).fold(remainder, |remainder, part| Some(remainder?.split_once(part)?.1)).is_some()
}

/// Returns a sort key that compares runs of digits numerically, so that `layer10` follows `layer9`.
pub(crate) fn compute_natural_sort_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let compute_run_key = |run: &[u8]| {
        let significant_bytes: Vec<u8> = run.iter().copied().skip_while(|&byte| byte == b'0').collect();
        (if run[0].is_ascii_digit() { significant_bytes.len() } else { usize::MAX }, significant_bytes)
    };
    runs.map(compute_run_key).collect()
}
