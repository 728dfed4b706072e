// The server sends the whole page whenever it changes, and this puts in the parts that differ.
"use strict";

const SILENCE_MILLISECONDS = 10_000; // A running job sends its page twice a second.
const RUN_HAS_ENDED = 1000; // the code with which the server closes the socket

const root = document.documentElement;
const shown = new Map(); // the markup of each part, as it was sent

function show(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  document.title = page.title;
  root.dataset.state = page.documentElement.dataset.state;
  for (const part of page.querySelectorAll("[data-part]")) {
    if (shown.get(part.id) === part.outerHTML) continue;
    shown.set(part.id, part.outerHTML);
    const old = document.getElementById(part.id);
    const {scrollLeft, scrollTop} = old.querySelector(".scrolls") ?? {};
    old.replaceWith(part);
    part.querySelector(".scrolls")?.scrollTo(scrollLeft, scrollTop);
  }
  setContact("live");
}

// Contact is "live", "ended" if the server has said that the run is gone, or else "lost".
function setContact(contact) {
  root.dataset.contact = contact;
  const isLive = contact === "live", wasRunning = root.dataset.state === "running";
  if (!(isLive && wasRunning)) document.getElementById("tasks").open = false;
  if (!isLive && wasRunning) document.title = "No contact – streamsvm";
  // keeper.js answers a reload with this copy, when no server does.
  const headers = {"Content-Type": "text/html; charset=utf-8"};
  const copy = new Response(`<!doctype html>${root.outerHTML}`, {headers});
  window.caches?.open("streamsvm").then(cache => cache.put("./", copy));
}

// This goes on after the run has ended, since a resumed run may come back on the same port.
function follow() {
  const socket = new WebSocket(new URL("follow", location.href).href.replace("http", "ws"));
  let silence;
  socket.onmessage = ({data}) => {
    show(data);
    socket.send(""); // This asks for the next page, so a slow connection builds up no backlog.
    clearTimeout(silence);
    silence = setTimeout(setContact, SILENCE_MILLISECONDS, "lost");
  };
  socket.onclose = ({code}) => {
    clearTimeout(silence);
    if (code === RUN_HAS_ENDED) setContact("ended");
    else if (root.dataset.contact === "live") setContact("lost");
    setTimeout(follow, 1000);
  };
}

// dask's task stream is costly to draw, so it is loaded only while it is open.
document.addEventListener("toggle", ({target}) => {
  if (target.id !== "tasks") return;
  const frame = target.querySelector("iframe");
  frame.src = target.open ? frame.dataset.src : "about:blank";
}, true);

navigator.serviceWorker?.register("keeper.js");
follow();
