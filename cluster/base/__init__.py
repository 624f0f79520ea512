"""What every package builds on: errors, arrays, slices, threads and devices. No clustering."""
