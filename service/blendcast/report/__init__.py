"""A replay's result as one HTML page that works offline. `page.write_report` is the way in."""
