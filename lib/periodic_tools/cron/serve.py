"""Putting the daemon together."""

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.store import store_url
from periodic_tools.core.system.loop import Loop
from periodic_tools.cron.books import Books
from periodic_tools.cron.control import ControlServer
from periodic_tools.cron.daemon import Daemon
from periodic_tools.cron.log import DaemonLog
from periodic_tools.cron.service import Service
from periodic_tools.cron.site import Site
from periodic_tools.cron.specs import Specs
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.cron.sources import Loaded, Sources
lazy from periodic_tools.cron.web import serve_http


def serve(sources: Sources, loaded: Loaded, options: Arguments) -> int:
    grace = None if options["--grace"] is None else parse_duration(options["--grace"], "--grace")
    loop = Loop()
    log = DaemonLog(loop, options["--json"], options["--passthrough-logs"])
    books = Books(loop, log, sources.paths, options["--state"], store_url(options["--store"]))
    site = Site(loop, log, books, Specs(), options["--output"])
    daemon = Daemon(sources, site, grace, options["--verbose"])
    service = Service(daemon)
    addresses = [options["--listen"], options["--port"] and f":{options['--port']}"]
    address = next(filter(None, addresses + [file.address for file in loaded.files]), None)
    if address:
        prefix = "roadrunner_cron_" if any(file.is_roadrunner for file in loaded.files) else "pp_cron_"
        log.say("info", "listening", f"serving HTTP on port {serve_http(address, daemon, service, prefix)}")
    control = ControlServer(loop, options["--socket"], service.serve)
    if not control.path:
        log.say("warn", "warning", "--status and --run will not work: no folder can hold the socket; see --socket")
    try:
        return daemon.run(loaded, options["--until-done"])
    finally:
        site.supervisor.drain()
        control.close()
