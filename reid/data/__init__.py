"""Files to one image table, and the table's images to pixels."""
