// Makes each sweep's saved view this browser's own, before MLflow's code reads what it has stored.
(() => {
  const read = (key) => JSON.parse(localStorage.getItem(key) ?? "{}");
  const write = (key, value) => localStorage.setItem(key, JSON.stringify(value));

  const LAYOUT = "mlflow.workflowType_v1";
  if (localStorage.getItem(LAYOUT) === null) write(LAYOUT, "machine_learning");
  // On a first visit, a chat panel would open over the option columns.
  write("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", true);

  // Synchronous, since MLflow's code would not wait for the answer.
  const request = new XMLHttpRequest();
  const query = new URLSearchParams({ max_results: 50000, filter: "tags.`sweeper.id` LIKE '%'" });
  request.open("GET", `ajax-api/2.0/mlflow/experiments/search?${query}`, false);
  request.send();

  for (const experiment of JSON.parse(request.responseText).experiments ?? []) {
    const tags = Object.fromEntries(experiment.tags.map(({ key, value }) => [key, value]));
    const sweep = tags["sweeper.id"];
    const view = tags["mlflow.sharedViewState.sweeper"];
    const givenKey = `sweeper.view.${experiment.experiment_id}`;
    const given = read(givenKey);
    // Each view is given once, so that the user's own changes to it last.
    if (!view || (given.sweep === sweep && given.view === view)) continue;

    const ids = JSON.stringify([experiment.experiment_id]);
    const key = `MLflowLocalStorage-1.1-ExperimentPage-${ids}-ReactComponentState`;
    // Another workspace, served on this port before, has used the same experiment ids.
    const kept = given.sweep && given.sweep !== sweep ? {} : read(key);
    // The tag holds the state, either bare or under `state`.
    const state = JSON.parse(JSON.parse(view).state ?? view);
    write(key, { ...kept, ...state });
    write(givenKey, { sweep, view });
  }
})();
