//! Fits the workspace's files into the system prompt, so that a large file cannot make a turn fail.

/// Divides `room` bytes among texts with these `sizes`, and returns the number of bytes for each. A text that needs
/// less than an equal share is kept whole, and the other texts share the remainder equally.
pub fn allocate_bytes(sizes: &[usize], mut room: usize) -> Vec<usize> {
    let mut smallest_first: Vec<_> = (0..sizes.len()).collect();
    smallest_first.sort_by_key(|&index| sizes[index]);
    let mut shares = vec![0; sizes.len()];
    for (done, index) in smallest_first.into_iter().enumerate() {
        shares[index] = sizes[index].min(room / (sizes.len() - done));
        room -= shares[index];
    }
    shares
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_largest_texts_are_cut() {
        for (sizes, room, shares) in [
            ([10, 20, 30], 100, [10, 20, 30]),
            ([10, 900, 30], 100, [10, 60, 30]),
            ([900, 900, 20], 100, [40, 40, 20]),
            ([10, 20, 30], 0, [0, 0, 0]),
        ] {
            assert_eq!(super::allocate_bytes(&sizes, room), shares);
        }
    }
}
