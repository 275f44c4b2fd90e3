from reconciler.cli import options, output
from reconciler.core.errors import ReconcileError
from reconciler.core.units import count


def command(project: options.ProjectDir = None, env: options.Env = None, debug: options.Debug = False) -> None:
    """Check the files, offline: in every environment, unless --env names one."""
    from reconciler.catalogs.keys import warn_of_unknown_keys
    from reconciler.cli.workflow import project_root
    from reconciler.project.project import load_environments
    from reconciler.project.sources import PROJECT_FILE, TABLES

    root = project_root(project)
    projects = load_environments(root, env)
    if not (root / PROJECT_FILE).exists() and not (root / TABLES).exists():
        raise ReconcileError(f"{root} has no {PROJECT_FILE} and no {TABLES}/: start a project with `reconcile init`")
    for each in projects:
        warn_of_unknown_keys(each.environment.catalog_name, each.environment.catalog)
    counts = (f"{count(len(each.declarations), 'table')} in {each.environment.name}" for each in projects)
    output.say(f"Valid: {', '.join(counts)}.")
