// The launchers behind each of the backend's operations. gpu-worker/backend/backend.ts defines what they compute.
#pragma once

#include "cuda/launch.cuh"

namespace deltafin::cuda {

void fill(const Workspace& workspace, View out, float value);
void copy(const Workspace& workspace, View out, View x);
void copyEach(const Workspace& workspace, const std::vector<Copy>& copies);
void elementwise(const Workspace& workspace, Elementwise kind, View out, View a, View b, SituCaps caps);
void rotate(const Workspace& workspace, View x, View turns, bool adjacent);
void combine(const Workspace& workspace, View out, View outputs, View shares);

void rmsNorm(const Workspace& workspace, View out, View x, View weight, float epsilon);
void layerNorm(const Workspace& workspace, View out, View x, View weight, View bias, float epsilon);
void depthMix(Workspace workspace, View out, View sources, View query, float epsilon);
void route(const Workspace& workspace, View ids, View shares, View logits, View bias, float scaling);
void argmax(const Workspace& workspace, View out, View x);

void shortConvRuns(const Workspace& workspace, const Tensor& out, const Tensor& x, View taps,
                   const std::vector<StateRun>& runs);
void deltaScanRuns(const Workspace& workspace, const DeltaScan& scan, const std::vector<StateRun>& runs);
void attend(const Workspace& workspace, View out, View q, View keys, View values, float scale, bool causal);
void selectKeys(Workspace workspace, View ids, View q, View weights, View keys);
void attendSelected(const Workspace& workspace, View out, View q, View keys, View values, View ids, float scale);
void attendRuns(const Workspace& workspace, const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs,
                float scale);
void selectKeysRuns(const Workspace& workspace, const Tensor& ids, const Tensor& q, const Tensor& weights,
                    const std::vector<KeyRun>& runs);
void attendSelectedRuns(const Workspace& workspace, const Tensor& out, const Tensor& q, const std::vector<KeyRun>& runs,
                        const Tensor& ids, float scale);

void matmul(const Workspace& workspace, View out, View x, const Tensor& weights, const Tensor* scales, bool accumulate);
void packedMatmul(const Workspace& workspace, View out, View x, const Tensor& weights, bool accumulate);
void experts(Workspace workspace, View out, View x, const std::vector<ExpertJob>& jobs, int inner, SituCaps caps);
void checkEach(const Workspace& workspace, View flag, const std::vector<CheckJob>& jobs);
void unpackEach(const Workspace& workspace, View flag, const std::vector<UnpackJob>& jobs, size_t blockBytes);

}  // namespace deltafin::cuda
