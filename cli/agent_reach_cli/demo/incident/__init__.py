"""A log analyser hands its finding to a code fixer, by a follow-up and a shared session."""
