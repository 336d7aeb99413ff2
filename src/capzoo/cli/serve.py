"""Keep a model loaded, and caption the photos that are sent to POST /caption in the multipart field `image`."""

import os

from capzoo.cli.model_options import add_engine_options, engine_for
from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError


def main(argv: list[str]) -> None:
    parser = command_parser("serve", __doc__)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on; any but this machine's own needs CAPZOO_TOKEN")
    add("--port", type=int, default=8000, help="the port to listen on, or 0 for a free one (default: 8000)")
    add_engine_options(parser)
    options = parser.parse_args(argv)

    try:
        from capzoo.captioning.server import serve
    except ImportError as error:
        raise CapzooError(f"The server needs {error.name}. Run `pip install 'capzoo[serve]'`.") from None
    serve(engine_for(options), options.host, options.port, os.environ.get("CAPZOO_TOKEN", "").strip())
