"""Running the whole: settings, the home folder, the private PostgreSQL."""
