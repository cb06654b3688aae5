/* rlxc's C API. librlxc_runtime has all of it but the last section; librlxc has that too.
 *
 * A function that can fail returns a status and leaves a message for rlxc_last_error. Threads may share a model or a
 * package, but a context or a generator serves one thread at a time. Objects may be freed in any order, and freeing
 * NULL does nothing. Strings and arrays that a function gives out live as long as the object that they describe. */

#ifndef RLXC_RLXC_H
#define RLXC_RLXC_H

#include <stddef.h>
#include <stdint.h>

#define RLXC_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(performance-enum-size) */
typedef enum {
  RLXC_OK = 0,
  RLXC_BAD_INPUT = 1, /* A bad model, package, tensor or option. */
  RLXC_NO_DEVICE = 3  /* The device is missing, out of memory or lost. */
} rlxc_status;

typedef enum {
  RLXC_BOOL,
  RLXC_I8,
  RLXC_I16,
  RLXC_I32,
  RLXC_I64,
  RLXC_U8,
  RLXC_U16,
  RLXC_U32,
  RLXC_U64,
  RLXC_F16,
  RLXC_BF16,
  RLXC_F32,
  RLXC_F64
} rlxc_dtype;
/* NOLINTEND(performance-enum-size) */

typedef struct rlxc_model rlxc_model;
typedef struct rlxc_context rlxc_context;
typedef struct rlxc_buffer rlxc_buffer;
typedef struct rlxc_generator rlxc_generator;
typedef struct rlxc_package rlxc_package;

RLXC_API const char* rlxc_version(void);
/* The cause of this thread's last failure, and what to do about it. */
RLXC_API const char* rlxc_last_error(void);

/* ---- Models ---- */

/* NULL, or a NULL-terminated list of the command line's options without their dashes: "target=cuda,cpu", "arch=A",
 * "device=N", "threads=N", "no-fallback", "no-verify", "no-cache", "cache-dir=DIR" and, to compile, "precision=P",
 * "weights=PATH", "quantize=Q", "dim=NAME=N" or "dim=NAME=LOW..HIGH", and "kernel=PATH" or "kernel-text=TEXT". */
typedef const char* const* rlxc_options;

typedef struct {
  const char* name;
  rlxc_dtype dtype;
  size_t rank;
  const int64_t* shape;       /* -1 where the inputs decide. */
  const char* const* extents; /* As text: "3", "batch" or "2*batch". */
} rlxc_port;

RLXC_API rlxc_status rlxc_model_load(const char* package_path, rlxc_options options, rlxc_model** model);
RLXC_API void rlxc_model_free(rlxc_model* model);
RLXC_API const char* rlxc_model_target(const rlxc_model* model);
/* What the command line would have printed while loading, such as why it fell back to the CPU; or "". */
RLXC_API const char* rlxc_model_warnings(const rlxc_model* model);
RLXC_API const rlxc_port* rlxc_model_inputs(const rlxc_model* model, size_t* count);
/* The inputs that have defaults, each with the type of its default. */
RLXC_API const rlxc_port* rlxc_model_optional_inputs(const rlxc_model* model, size_t* count);
RLXC_API const rlxc_port* rlxc_model_outputs(const rlxc_model* model, size_t* count);

/* ---- Memory on a model's device ---- */

RLXC_API rlxc_status rlxc_buffer_create(const rlxc_model* model, size_t size, rlxc_buffer** buffer);
/* Memory that the caller owns: a pointer for the CPU, or one from the primary context for CUDA. Not for Vulkan. */
RLXC_API rlxc_status rlxc_buffer_wrap(const rlxc_model* model, uint64_t address, size_t size, rlxc_buffer** buffer);
RLXC_API void rlxc_buffer_free(rlxc_buffer* buffer);
RLXC_API rlxc_status rlxc_buffer_write(rlxc_buffer* buffer, const void* data, size_t size);
RLXC_API rlxc_status rlxc_buffer_read(const rlxc_buffer* buffer, void* data, size_t size);

/* ---- Running ---- */

/* Dense and row-major. Its elements are in `buffer` or, if that is NULL, at `data` on the host. Kernels use a buffer
 * where it lies. An output's may be an input's too, which costs a copy, as on a GPU does one not aligned to 16 bytes.
 */
typedef struct {
  rlxc_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
  rlxc_buffer* buffer;
} rlxc_tensor;

RLXC_API rlxc_status rlxc_context_create(const rlxc_model* model, rlxc_context** context);
RLXC_API void rlxc_context_free(rlxc_context* context);

/* Takes and gives tensors in the model's order, and returns when the outputs are ready. Of each output it reads only
 * `buffer`, and fills in the rest, which is valid until the context's next run. The optional inputs may follow the
 * others, as far as the last one that is given. One whose tensor is all zeros keeps its default. */
RLXC_API rlxc_status rlxc_context_run(rlxc_context* context, const rlxc_tensor* inputs, size_t input_count,
                                      rlxc_tensor* outputs, size_t output_count);

/* The same, queued on `stream`, a CUstream or cudaStream_t of the primary context. Only for CUDA. It waits only where
 * the model's control flow needs a value, or for the context's last run if that has indices to check or this one has
 * data on the host. Inputs on the host have been read when it returns. Outputs in buffers are ready in the stream's
 * order, and those on the host after rlxc_context_wait. That call, or else the next run, reports an index that was out
 * of range. */
RLXC_API rlxc_status rlxc_context_enqueue(rlxc_context* context, const rlxc_tensor* inputs, size_t input_count,
                                          rlxc_tensor* outputs, size_t output_count, void* stream);
RLXC_API rlxc_status rlxc_context_wait(rlxc_context* context);

/* ---- A model's tokenizer ----
 *
 * Each call sets `*count` to the length of the whole result, and writes the result if that is at most `capacity`. */

/* If `special` is 0, no BOS or EOS is added, and the spellings of special tokens are plain text. */
RLXC_API rlxc_status rlxc_model_tokenize(const rlxc_model* model, const char* text, size_t size, int special,
                                         int64_t* tokens, size_t capacity, size_t* count);
/* The text is UTF-8, and has no NUL at its end. If `special` is 0, special tokens are left out. */
RLXC_API rlxc_status rlxc_model_detokenize(const rlxc_model* model, const int64_t* tokens, size_t size, int special,
                                           char* text, size_t capacity, size_t* count);

/* ---- Generating with a language model ---- */

/* Valid until the generator's next step. */
typedef struct {
  int64_t token;    /* -1 once the generator has ended. */
  const char* text; /* Whole UTF-8 characters, and a NUL. It may be empty. */
  size_t text_size;
  const float* logits; /* From which the token was chosen. NULL with "no-logits". */
  size_t logit_count;
} rlxc_step;

/* The options are "max-tokens=N", "temperature=T", "top-k=K", "top-p=P", "min-p=P", "seed=N", "repetition-penalty=R",
 * "presence-penalty=P", "frequency-penalty=F", "logit-bias=ID=BIAS", "stop=TEXT", "stop-token=ID", "ignore-eos",
 * "json-schema=JSON" and "no-logits", which spares a GPU copying them out. Without a seed, each generator samples anew.
 */
RLXC_API rlxc_status rlxc_generator_from_text(const rlxc_model* model, const char* text, size_t size,
                                              rlxc_options options, rlxc_generator** generator);
RLXC_API rlxc_status rlxc_generator_from_tokens(const rlxc_model* model, const int64_t* tokens, size_t count,
                                                rlxc_options options, rlxc_generator** generator);
RLXC_API void rlxc_generator_free(rlxc_generator* generator);
/* The first step takes in the prompt. The last before the end gives the stop token, if there was one. */
RLXC_API rlxc_status rlxc_generator_next(rlxc_generator* generator, rlxc_step* step);

/* ---- Reading packages, which runs none of their code ---- */

typedef struct {
  const char* name;
  const char* scheme; /* Such as "f32" or "gguf_q8_0". NULL for a sidecar. */
  size_t rank;
  const int64_t* shape;
} rlxc_entry;

RLXC_API rlxc_status rlxc_package_open(const char* path, rlxc_package** package);
RLXC_API void rlxc_package_free(rlxc_package* package);
/* The tensors, then the sidecars. */
RLXC_API const rlxc_entry* rlxc_package_entries(const rlxc_package* package, size_t* count);
/* The decoded bytes of an entry, which stay until the package is freed. Its checksum is compared. Those stored
 * raw are not copied, so their file must not be written to. */
RLXC_API rlxc_status rlxc_package_read(rlxc_package* package, size_t entry, const void** data, size_t* size);

/* ---- Compiling: only in librlxc ---- */

/* For the device at hand, through the cache. It takes anything that the command line does, packages too. With the
 * path "", the one kernel among the options is the model. */
RLXC_API rlxc_status rlxc_model_compile(const char* model_path, rlxc_options options, rlxc_model** model);
RLXC_API rlxc_status rlxc_compile_package(const char* model_path, rlxc_options options, const char* package_path);

#ifdef __cplusplus
}
#endif

#endif
