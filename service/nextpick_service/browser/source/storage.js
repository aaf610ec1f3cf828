// Storage: localStorage, or memory if that fails.

const PREFIX = "nextpick:";
const memory = new Map();

function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

function read(name) {
  return memory.get(name) ?? attempt(() => localStorage.getItem(PREFIX + name));
}

function write(name, value) {
  memory.set(name, value);
  attempt(() => {
    localStorage.setItem(PREFIX + name, value);
    memory.delete(name);
  });
}

function remove(name) {
  memory.delete(name);
  attempt(() => localStorage.removeItem(PREFIX + name));
}

function storedNames() {
  const keys = attempt(() => Object.keys(localStorage)) ?? [];
  const names = keys.filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
  return [...memory.keys(), ...names].sort();
}
