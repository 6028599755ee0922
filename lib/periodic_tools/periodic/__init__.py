"""periodic: run each script in some folders once a period, and resume after a failure.

    main       the command line
    bridge     bash sources the config; `settings` checks what it set, and `locations` says where things are
    parts      the files in the `folders`, and `plan` says which of them are due
    tick       one call that may change things: the run lock, the run, then the alerts
    workshop   what parts and alerts share. The `tally` says how the run went, and the `screen` shows it
    sequence   the due parts, stage by stage. Each is a `task` for core/jobs/runner.py
    output     from a part's pipes to the `log`, even after we are killed
    alerts     what the hooks, the monitor and the mail are told
    survey     each part's state, for `status`, `metrics` and `alerts`
    reports    the calls that change nothing: lists, the `status`, and the `past`

Most ticks find nothing due. They load nothing that starts a job.
"""
