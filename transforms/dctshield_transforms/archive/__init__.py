"""Keeping an archive protected: planning a run, publishing photos, and the record of both."""
