"""A real SMTP server, aiosmtpd, on loopback.

    smtp.py RECORD [ANSWER]

It prints its port, and appends each message to the file RECORD as a line of JSON with from, to,
subject and body. It accepts the message, unless the file ANSWER exists and holds another status,
such as 554, or the word `hang`. That file is read anew for each message.

For apprise, the URL is mailto://127.0.0.1:PORT?from=a@example.org&to=b@example.org
"""

import asyncio
import email
import email.policy
import json
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP


def answer():
    try:
        return Path(sys.argv[2]).read_text().strip() or "250"
    except IndexError, FileNotFoundError:
        return "250"


class Handler:
    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        fields = {
            "from": envelope.mail_from,
            "to": envelope.rcpt_tos,
            "subject": str(message["Subject"]),
            "body": message.get_body(("plain", "html")).get_content().replace("\r\n", "\n"),
        }
        status = answer()  # before the record, which a test may take as its cue to change the file
        with open(sys.argv[1], "ab", buffering=0) as record:
            record.write(json.dumps(fields).encode() + b"\n")
        if status == "hang":
            await asyncio.Event().wait()
        return f"{status} noted"


async def serve():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: SMTP(Handler(), hostname="localhost"), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve())
