// Gives a sweep's saved view to this browser at the moment that MLflow looks for what it has stored.
(() => {
  const { getItem } = Storage.prototype;
  const read = (key) => JSON.parse(getItem.call(localStorage, key) ?? "{}");
  const write = (key, value) => localStorage.setItem(key, JSON.stringify(value));

  const LAYOUT = "mlflow.workflowType_v1";
  if (localStorage.getItem(LAYOUT) === null) write(LAYOUT, "machine_learning");
  // On a first visit, a chat panel would open over the option columns.
  write("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", true);

  const TABLE = /^MLflowLocalStorage-[\d.]+-ExperimentPage-\["(\d+)"\]-ReactComponentState$/;
  const UNTOUCHED = { orderByKey: "attributes.start_time", orderByAsc: false, searchFilter: "" };
  // The tag holds the state, either bare or under `state`.
  const stateOf = (view) => (view ? JSON.parse(JSON.parse(view).state ?? view) : {});

  // What the user has changed since the last view was given stays as they left it.
  const merged = (kept, last, view) => {
    const isOwn = (key) => key in kept && kept[key] !== (last[key] ?? UNTOUCHED[key]);
    const hasOwnOrder = isOwn("orderByKey") || isOwn("orderByAsc");
    const state = { ...kept };
    for (const [key, value] of Object.entries(view)) {
      if (Array.isArray(value) && kept[key]) {
        const before = last[key] ?? [];
        const staying = kept[key].filter((each) => value.includes(each) || !before.includes(each));
        state[key] = [...new Set([...staying, ...value.filter((each) => !before.includes(each))])];
      } else if (!(key.startsWith("orderBy") ? hasOwnOrder : isOwn(key))) state[key] = value;
    }
    return state;
  };

  const giveView = (key, id) => {
    // Synchronous, since MLflow's code would not wait for the answer.
    const request = new XMLHttpRequest();
    request.open("GET", `ajax-api/2.0/mlflow/experiments/get?experiment_id=${id}`, false);
    request.send();
    const listed = JSON.parse(request.responseText).experiment?.tags ?? [];
    const tags = Object.fromEntries(listed.map(({ key, value }) => [key, value]));
    const [sweep, view] = [tags["sweeper.id"], tags["mlflow.sharedViewState.sweeper"]];
    const given = read(`sweeper.view.${id}`);
    if (!sweep || !view || (given.sweep === sweep && given.view === view)) return;

    // Another workspace, served on this port before, has used the same experiment ids.
    const isOther = given.sweep && given.sweep !== sweep;
    write(key, isOther ? stateOf(view) : merged(read(key), stateOf(given.view), stateOf(view)));
    write(`sweeper.view.${id}`, { sweep, view });
  };

  Storage.prototype.getItem = function (key) {
    const id = this === localStorage && TABLE.exec(key)?.[1];
    try {
      if (id) giveView(key, id);
    } catch (error) {
      console.warn("The table opens without Sweeper's view.", error);
    }
    return getItem.call(this, key);
  };
})();
