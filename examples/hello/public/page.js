const greeting = document.querySelector("#greeting");
const counts = document.querySelector("#counts");

document.querySelector("#greet").addEventListener("submit", async (event) => {
  event.preventDefault();
  const name = new FormData(event.target).get("name");
  const response = await fetch(`/hello?name=${encodeURIComponent(name)}`);
  greeting.textContent = await response.text();
});

let events;

document.querySelector("#launch").addEventListener("submit", (event) => {
  event.preventDefault();
  events?.close();
  counts.textContent = "";
  events = new EventSource("/countdown");
  events.onmessage = ({ data }) => counts.append(`${data} `);
  // Otherwise the browser would start again when the stream ends.
  events.onerror = () => events.close();
});
