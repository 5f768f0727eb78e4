"""Pure decisions: observations and specs in, plans and diagnostics out. No I/O and no clock."""
