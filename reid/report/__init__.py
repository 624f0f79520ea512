"""Reports: single HTML files that hold their pictures, and load nothing from anywhere."""
