/** What the demo's two tabs share: the queue of requests, downloads, and the browser's storage. */

export const $ = (selector) => document.querySelector(selector);

let queue = Promise.resolve(), taskCount = 0;

export function showError(message) {
  $("[role=alert]").textContent = message;
}

/** Run `task` after the earlier ones, so that responses cannot arrive out of order. Show `status`, and its error. */
export function enqueue(status, task) {
  taskCount += 1;
  $("main").ariaBusy = true;
  queue = queue.then(async () => {
    $("[role=status]").textContent = status;
    await task().catch((error) => showError(error.message));
    $("[role=status]").textContent = "";
    $("main").ariaBusy = --taskCount > 0;
  });
}

/** Return a function that enqueues `task`, unless it is already waiting. */
export function coalesce(status, task) {
  let isWaiting = false;
  return () => {
    if (isWaiting) return;
    isWaiting = true;
    enqueue(status, () => {
      isWaiting = false;
      return task();
    });
  };
}

/** Call `listener` once for a click or a double click. */
export function onSingleClick(element, listener) {
  element.onclick = (event) => { if (event.detail < 2) listener(event); };
}

/** Send `body`, which is a file or a JSON string. A success clears the last error. */
export async function post(path, body, parameters = {}) {
  const headers = typeof body === "string" ? { "content-type": "application/json" } : {};
  const response = await fetch(`/${path}?${new URLSearchParams(parameters)}`, { method: "POST", headers, body })
    .catch(() => { throw new Error("helios-demo is not responding, or the file has changed."); });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  showError("");
  return response;
}

export async function saveFile(response) {
  const [, encoded, plain] = response.headers.get("content-disposition").match(/filename(?:\*=utf-8''(.*)|="(.*)")/);
  const link = document.createElement("a");
  link.download = plain ?? decodeURIComponent(encoded);
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open("helios");
  request.onupgradeneeded = () => request.result.createObjectStore("values");
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

/** Return the result of a request to the store. A browser that denies storage gives undefined. */
function accessStore(mode, makeRequest) {
  return database.then((connection) => new Promise((resolve) => {
    const transaction = connection.transaction("values", mode), request = makeRequest(transaction.objectStore("values"));
    transaction.oncomplete = transaction.onabort = () => resolve(request.result);
    transaction.commit();
  })).catch(() => undefined);
}

export const loadValue = (key) => accessStore("readonly", (store) => store.get(key));
export const storeValue = (key, value) => accessStore("readwrite", (store) => store.put(value, key));
