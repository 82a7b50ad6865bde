// The chat page. examples/chat_page.py writes the model and the other files that it loads.

import { Conversation } from "./conversation.js";
import { load } from "./model.js";

const find = (selector) => document.querySelector(selector);
const [log, field, send, stop, clear] = ["#log", "textarea", "#send", "#stop", "#clear"].map(find);
const [main, progress, temperature] = ["main", "progress", "#temperature"].map(find);

function report(text, failed = false) {
  const status = find("[role=status]");
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

async function fetchJson(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`cannot fetch ${name}: ${response.status}`);
  return response.json();
}

function showProgress({ loaded, total }) {
  progress.value = loaded / total;
  const [done, all] = [loaded, total].map((bytes) => Math.round(bytes / 1e6));
  report(loaded < total ? `Loading the model: ${done} of ${all} MB` : "Compiling shaders");
}

async function open() {
  report("Loading the model");
  const [settings, vocabulary] = await Promise.all(["chat.json", "tokenizer.json"].map(fetchJson));
  document.title = find("h1").textContent = settings.name;
  return new Conversation(await load({ onProgress: showProgress }), settings, vocabulary);
}

function addMessage(role, text) {
  const message = document.createElement("p");
  message.className = role;
  message.dir = "auto";
  message.textContent = text;
  log.append(message);
  main.scrollTop = main.scrollHeight;
  return message;
}

/** Follows a growing answer, unless the reader has scrolled back. */
function setText(message, text) {
  const following = main.scrollHeight - main.scrollTop - main.clientHeight < 8;
  message.textContent = text;
  if (following) main.scrollTop = main.scrollHeight;
}

function setBusy(busy) {
  send.hidden = send.disabled = clear.disabled = busy;
  stop.hidden = stop.disabled = !busy;
}

/** `times` has the question's, then each token's. The first token also waits for the prompt. */
function speed([asked, ...times]) {
  const first = `the first after ${((times[0] - asked) / 1000).toFixed(1)} s`;
  if (times.length < 2) return `1 token, ${first}`;
  const rate = (1000 * (times.length - 1)) / (times.at(-1) - times[0]);
  return `${times.length} tokens, ${first}, then ${rate.toFixed(1)} a second`;
}

async function ask(conversation, question) {
  const asked = addMessage("user", question);
  const reply = addMessage("assistant", "");
  const times = [performance.now()];
  field.value = "";
  reply.ariaBusy = "true";
  setBusy(true);
  report("Reading your message");
  try {
    let finished = false;
    for await (const { text, ended } of conversation.answer(question, temperature.valueAsNumber)) {
      setText(reply, text);
      times.push(performance.now());
      report(speed(times));
      finished = ended || stop.disabled;
      if (finished) break;
    }
    if (!finished) report("The model has no room for more. Start a new chat.", true);
  } catch (error) {
    report(error.message, true);
    if (times.length === 1) {
      asked.remove();
      reply.remove();
      field.value ||= question;
    }
  }
  reply.ariaBusy = "false";
  setBusy(false);
}

function start(conversation) {
  find("form").onsubmit = () => {
    const question = field.value.trim();
    if (question) ask(conversation, question);
    return false;
  };
  clear.onclick = () => {
    conversation.messages = [];
    log.replaceChildren();
    report("Ready");
    field.focus();
  };
  setBusy(false);
  report("Ready");
}

field.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send.click();
};
stop.onclick = () => {
  stop.disabled = true;
};
temperature.oninput = () => {
  find("#degrees").textContent = temperature.valueAsNumber.toFixed(1);
};
temperature.oninput();

try {
  start(await open());
} catch (error) {
  report(`The model did not load: ${error.message}`, true);
}
progress.hidden = true;
