/* Runs the digit classifier on a drawing of a 1:  classify digits.rlxp */

#include <rlxc/rlxc.h>
#include <stdio.h>

int main(int argc, char** argv) {
  float image[8][8] = {{0}};
  for (int row = 0; row < 8; ++row) image[row][3] = image[row][4] = 1;
  const int64_t shape[] = {1, 1, 8, 8};
  const rlxc_tensor input = {.dtype = RLXC_F32, .rank = 4, .shape = shape, .data = image};
  rlxc_tensor outputs[2] = {{0}};

  rlxc_model* model = NULL;
  rlxc_context* context = NULL;
  rlxc_status status = rlxc_model_load(argc > 1 ? argv[1] : "digits.rlxp", NULL, &model);
  if (status == RLXC_OK) status = rlxc_context_create(model, &context);
  if (status == RLXC_OK) status = rlxc_context_run(context, &input, 1, outputs, 2);
  if (status == RLXC_OK) {
    printf("%d, on %s\n", (int)*(const int64_t*)outputs[0].data, rlxc_model_target(model));
  } else {
    fprintf(stderr, "%s\n", rlxc_last_error());
  }
  rlxc_context_free(context);
  rlxc_model_free(model);
  return (int)status;
}
