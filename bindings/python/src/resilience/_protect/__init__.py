"""Protected calls: fallback ( retry ( admission ( timeout ( the work ) ) ) )."""
