"""What the archive reasons about, as plain values. Nothing here reads or writes."""
