"""`race/run.py` with every connection on TLS, under a private CA. It takes the same arguments."""

import asyncio
import os
import ssl
import sys
import tempfile
from pathlib import Path

import certifi
import trustme

sys.path.insert(0, str(Path(__file__).with_name("race")))

import run
import server


async def serve(seed, certificate):
    """The race's server. Its tally stays on plain HTTP, at the port that it prints."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    model = server.Model(seed)
    plain = await asyncio.start_server(model.serve, "127.0.0.1", 0)
    secure = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=2048, ssl=context)
    ports = [listener.sockets[0].getsockname()[1] for listener in (plain, secure)]
    print(f"http://127.0.0.1:{ports[0]} https://127.0.0.1:{ports[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


def race(folder):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "pem")
    # A bundle of the real size, since loading it is part of the cost.
    bundle = Path(certifi.where()).read_bytes() + authority.cert_pem.bytes()
    (folder / "bundle").write_bytes(bundle)
    run.ENV |= {"SSL_CERT_FILE": str(folder / "bundle"), "CERTIFICATE": str(folder / "pem")}
    popen, tally, ask = run.subprocess.Popen, run.tally, run.Contender.ask

    class Popen(popen):
        def __init__(self, command, **options):
            ours = [__file__ if str(word).endswith("server.py") else word for word in command]
            super().__init__(ours, **options)

    run.subprocess.Popen = Popen
    run.tally = lambda urls: tally(urls.split()[0])
    run.Contender.ask = lambda self, job: ask(self, job | {"url": job["url"].split()[1]})
    return run.main()


if __name__ == "__main__":
    if "CERTIFICATE" in os.environ:
        asyncio.run(serve(int(sys.argv[1]), os.environ["CERTIFICATE"]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(race(Path(scratch)))
