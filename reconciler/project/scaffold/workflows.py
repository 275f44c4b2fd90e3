"""The GitHub workflows of a new project, and the copy of the action that they share."""

import json
from importlib import metadata, resources

from reconciler.core.secrets import public_uri

ACTION = ".github/actions/reconcile/action.yml"


def workflow_files(folder: str = "") -> dict[str, str]:
    """The text of each file, by its path from the project's root.

    `folder` leads there from the repository's top, which is the only place where GitHub looks for workflows.
    """
    templates = resources.files(__package__) / "github"
    texts = dict(sorted((file.name, file.read_text(encoding="utf-8")) for file in templates.iterdir()))
    # `source` is the action's first input.
    action = texts.pop("action.yml").replace('default: ""', f"default: {json.dumps(install_source())}", 1)
    action = action.replace('default: "."', f"default: {json.dumps(folder.rstrip('/') or '.', ensure_ascii=False)}")
    files = {ACTION: action} | {f".github/workflows/{name}": text for name, text in texts.items()}
    return {"../" * folder.count("/") + path: text for path, text in files.items()}


def install_source() -> str:
    """The git URL and commit that pip installed this from. Empty if there is none that a runner could reach."""
    try:
        origin = json.loads(metadata.distribution("lakehouse-reconcile").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    if "vcs_info" not in origin or not origin["url"].startswith("https://"):
        return ""
    return f"git+{public_uri(origin['url'])}@{origin['vcs_info']['commit_id']}"
