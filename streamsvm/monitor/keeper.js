// This service worker answers a reload with the page's last copy, once the run's server has gone.
"use strict";

addEventListener("fetch", event => {
  if (event.request.mode !== "navigate" || !event.request.url.split("?")[0].endsWith("/")) return;
  event.respondWith(fetch(event.request).catch(() => caches.match("./")));
});
