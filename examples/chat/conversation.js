// From messages to the model's tokens and back, in the checkpoint's chat format.

import { Template } from "./jinja.js";
import { Tokenizer } from "./tokenizers.js";

const TOP_P = 0.9;
// Unicode keeps this code point for a program's own use.
const CUT = "\ufdd0";

export class Conversation {
  messages = [];
  #model;
  #settings;
  #template;
  #tokenizer;
  #markers;

  /** `settings` is chat.json, and `vocabulary` is tokenizer.json. */
  constructor(model, settings, vocabulary) {
    this.#model = model;
    this.#settings = settings;
    this.#template = new Template(settings.template);
    this.#tokenizer = new Tokenizer(vocabulary, {});
    this.#markers = vocabulary.added_tokens.filter((each) => each.special);
  }

  /** Yields the whole answer so far after each token. Leaving early keeps that much of it. */
  async *answer(question, temperature) {
    const asked = [...this.messages, { role: "user", content: question }];
    const prompt = this.#encode(asked);
    const { maxPositions } = this.#model;
    if (prompt.length > maxPositions) {
      throw new Error(
        `That makes ${prompt.length} tokens, and the model holds ${maxPositions}. ` +
          "Write less, or start a new chat.",
      );
    }
    const { stop } = this.#settings;
    const reply = { role: "assistant", content: "" };
    const ids = [];
    const topP = temperature > 0 ? TOP_P : undefined;
    for await (const id of this.#model.generate(prompt, { temperature, topP, stop })) {
      const ended = stop.includes(id);
      if (!ended) {
        ids.push(id);
        reply.content = this.#decode(ids);
      }
      this.messages = [...asked, reply];
      yield { text: reply.content, ended };
    }
  }

  /** A message that spells a special token, such as the end of a turn, is cut inside it. */
  #encode(messages) {
    const asText = (text) =>
      this.#markers.reduce(
        (cut, { content }) => cut.split(content).join([...content].join(CUT)),
        text,
      );
    const text = this.#template.render({
      ...this.#settings.specialTokens,
      messages: messages.map(({ role, content }) => ({ role, content: asText(content) })),
      add_generation_prompt: true,
    });
    // The template writes the tokens that start a text itself.
    const encode = (part) => this.#tokenizer.encode(part, { add_special_tokens: false }).ids;
    return text.split(CUT).flatMap(encode);
  }

  /** A character can span tokens, so an unfinished one at the end is left out. */
  #decode(ids) {
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    return this.#tokenizer.decode(ids, options).replace(/\ufffd+$/, "");
  }
}
