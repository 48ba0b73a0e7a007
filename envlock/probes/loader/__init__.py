"""The copy of each library that glibc's loader would choose is worked out without running it."""
