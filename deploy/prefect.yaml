# Deployments for a site that already has a Prefect server and workers, with regsweep installed where the
# workers run. Elsewhere `regsweep schedule` is simpler.
#
#   prefect work-pool create regsweep --type process
#   prefect deploy --all --prefect-file deploy/prefect.yaml
#   prefect worker start --pool regsweep
#
# Prefect stores these parameters, so keep credentials in the workers' environment and out of URLs.
name: regsweep

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /srv/regsweep # holds study/study.toml, and the results

definitions:
  pool: &pool
    name: regsweep
  alone: &alone
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: nightly
    description: Recompute whatever has changed in the study, its data or its code.
    entrypoint: regsweep.flows.sweep_flow
    parameters: { study: study/study.toml, out: results/study, diff: true }
    schedules: [{ cron: "0 3 * * *", timezone: UTC }]
    concurrency_limit: *alone
    work_pool: *pool

  - name: weekly
    description: Recompute both papers from scratch, to check that they still reproduce.
    entrypoint: regsweep.flows.papers_flow
    parameters: { out: results/papers, fresh: true }
    schedules: [{ cron: "0 4 * * 0", timezone: UTC }]
    concurrency_limit: *alone
    work_pool: *pool
