from reconciler.cli import options


def command(project: options.ProjectDir = None, env: options.Env = None, debug: options.Debug = False) -> None:
    """Finish the Hive compactions and row expiries that a killed run left open, and do nothing else."""
    from reconciler.cli import workflow
    from reconciler.run.finishing import plan_finishing
    from reconciler.runtime.job import Budget

    with workflow.open_session(workflow.open_project(project, env)) as session:
        workflow.confirm_and_apply(session, plan_finishing(session), Budget(), yes=True)
