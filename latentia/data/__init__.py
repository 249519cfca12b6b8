"""Arrays, frames and files in; one checked float64 table or its moments out."""
