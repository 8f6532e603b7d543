"""MLflow's server, with one more script in its page. `mlflow server --app-name sweeper` runs it.

MLflow keeps a table's columns and the choice of layout in the browser alone, where only a script
in its page can put them.
"""

from pathlib import Path
from typing import Any

APP_NAME = "sweeper"
SCRIPT_TAG = '<script id="sweeper-views">'


def create_app() -> Any:
    from flask import Response, request
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    script = Path(__file__).with_name("default_views.js").read_text(encoding="utf-8")

    @pages.before_request
    def serve_page_with_script() -> Response | None:
        if request.endpoint != "serve":
            return None
        page = Path(pages.static_folder or "", "index.html").read_text(encoding="utf-8")
        page = page.replace("</head>", f"{SCRIPT_TAG}{script}</script></head>", 1)
        return Response(page, headers={"Cache-Control": "no-store"})

    return app
