"""From video to tracks, crops and an image table."""
