"""Rules are pure functions that turn a snapshot and the project's needs into findings."""
