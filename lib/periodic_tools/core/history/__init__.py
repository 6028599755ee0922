"""Did it run? What periodic and pp_cron remember of their runs, and how both show it."""
