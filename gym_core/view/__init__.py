"""The viewer, which shows a run in a browser, in one HTML file, or in the terminal."""
