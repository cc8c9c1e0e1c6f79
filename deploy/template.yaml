AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Tealight, an OpenAI-compatible LLM server behind a streaming Function URL

Parameters:
  ApiKey:
    Type: String
    NoEcho: true
    Default: ""
    AllowedPattern: "([!-~]{16,})?"
    ConstraintDescription: must be at least 16 printable characters with no spaces
    Description: A key that callers may send. The function's environment then holds it
  ApiKeySha256:
    Type: String
    Default: ""
    AllowedPattern: "([0-9a-fA-F]{64}(,[0-9a-fA-F]{64})*)?"
    ConstraintDescription: must be SHA-256 digests in hex, separated by commas
    Description: The digests of keys that callers may send, in place of ApiKey or beside it
  AuthType:
    Type: String
    Default: NONE
    AllowedValues: [NONE, AWS_IAM]
    Description: With AWS_IAM, callers must sign their requests, and a key is optional. Drop it only in a later deployment
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: Also picks the Dockerfile, so give it to every sam build, and to sam deploy
  MemorySize:
    Type: Number
    Default: 3008
    MinValue: 512
    MaxValue: 10240
    Description: In MB. Each 1,769 MB buys one CPU
  Timeout:
    Type: Number
    Default: 120
    MinValue: 3
    MaxValue: 900
    Description: In seconds. An answer that would take longer ends with finish_reason "length"
  ReservedConcurrency:
    Type: Number
    Default: 5
    MinValue: -1
    Description: Most instances, and so requests, at once. -1 reserves none, as a new account may need
  EphemeralStorage:
    Type: Number
    Default: 512
    MinValue: 512
    MaxValue: 10240
    Description: The size of /tmp in MB, which must hold the models that come from S3
  ModelBucket:
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9.-]*"
    Description: The bucket given to tealight push, in this region. Empty serves the model in the image
  ModelPrefix:
    Type: String
    Default: model
    MaxLength: 100
    AllowedPattern: "[^/*?]([^*?]*[^/*?])?"
    ConstraintDescription: must have no wildcards, and no slash at either end
    Description: The prefix given to tealight push
  EncoderBucket:
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9.-]*"
    Description: The bucket of the three prefixes below, in this region. It may be the same as ModelBucket
  EmbeddingPrefix:
    Type: String
    Default: ""
    MaxLength: 100
    AllowedPattern: "([^/*?]([^*?]*[^/*?])?)?"
    ConstraintDescription: must have no wildcards, and no slash at either end
    Description: Where tealight push put the embedding model. Empty serves the one in the image, if any
  RerankPrefix:
    Type: String
    Default: ""
    MaxLength: 100
    AllowedPattern: "([^/*?]([^*?]*[^/*?])?)?"
    ConstraintDescription: must have no wildcards, and no slash at either end
    Description: Where tealight push put the rerank model. Empty serves the one in the image, if any
  ClassifyPrefix:
    Type: String
    Default: ""
    MaxLength: 100
    AllowedPattern: "([^/*?]([^*?]*[^/*?])?)?"
    ConstraintDescription: must have no wildcards, and no slash at either end
    Description: Where tealight push put the classify model. Empty serves the one in the image, if any
  SnapStart:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Start instances from a snapshot that has the model loaded
  KeyNumber:
    Type: Number
    Default: 1
    Description: With SnapStart, raise it whenever you change ApiKey or ApiKeySha256, or the URL keeps the old key
  Batches:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Serve /v1/files and /v1/batches, with a bucket, a state machine and a worker function
  BatchWorkers:
    Type: Number
    Default: 100
    MinValue: 1
    MaxValue: 10000
    Description: Most workers at once, for each batch
  BatchMemorySize:
    Type: Number
    Default: 3008
    MinValue: 512
    MaxValue: 10240
    Description: A worker's memory in MB
  BatchRangeLines:
    Type: Number
    Default: 1000
    MinValue: 1
    Description: Most lines that a worker takes at a time
  ImageModel:
    Type: String
    Default: default
    Description: For sam build. The model packed into the image, as a source, "default" or "none"
  ImageAdapter:
    Type: String
    Default: ""
    Description: For sam build. A LoRA adapter to merge into ImageModel, or else into the base that it names
  ImagePrecision:
    Type: String
    Default: ""
    AllowedValues: ["", q8, q6, q4, f32]
    Description: For sam build. Empty is q8
  ImageWarm:
    Type: String
    Default: ""
    Description: For sam build. A file of system prompts or chat requests, relative to the repository's root
  ImageEmbeddingModel:
    Type: String
    Default: ""
    Description: For sam build. The embedding model packed into the image, as a source
  ImageRerankModel:
    Type: String
    Default: ""
    Description: For sam build. The rerank model packed into the image, as a source
  ImageClassifyModel:
    Type: String
    Default: ""
    Description: For sam build. The classify model packed into the image, as a source

Rules:
  APublicUrlHasAKey:
    RuleCondition: !Equals [!Ref AuthType, NONE]
    Assertions:
      - Assert: !Or [!Not [!Equals [!Ref ApiKey, ""]], !Not [!Equals [!Ref ApiKeySha256, ""]]]
        AssertDescription: Give ApiKey or ApiKeySha256, or set AuthType to AWS_IAM
  SnapStartStorage:
    RuleCondition: !Equals [!Ref SnapStart, "true"]
    Assertions:
      - Assert: !Equals [!Ref EphemeralStorage, "512"]
        AssertDescription: SnapStart allows only 512 MB of ephemeral storage
  PrefixesHaveABucket:
    RuleCondition: !Equals [!Ref EncoderBucket, ""]
    Assertions:
      - Assert: !Equals [!Ref EmbeddingPrefix, ""]
        AssertDescription: EmbeddingPrefix needs EncoderBucket
      - Assert: !Equals [!Ref RerankPrefix, ""]
        AssertDescription: RerankPrefix needs EncoderBucket
      - Assert: !Equals [!Ref ClassifyPrefix, ""]
        AssertDescription: ClassifyPrefix needs EncoderBucket

Conditions:
  IsPublic: !Equals [!Ref AuthType, NONE]
  HasDigests: !Not [!Equals [!Ref ApiKeySha256, ""]]
  # A public function with no key at all gets a blank one, which stops it from starting.
  SetsKey: !Or [!Not [!Equals [!Ref ApiKey, ""]], !And [!Condition IsPublic, !Not [!Condition HasDigests]]]
  IsArm: !Equals [!Ref Architecture, arm64]
  HasBucket: !Not [!Equals [!Ref ModelBucket, ""]]
  HasEmbeddingPrefix: !Not [!Equals [!Ref EmbeddingPrefix, ""]]
  HasRerankPrefix: !Not [!Equals [!Ref RerankPrefix, ""]]
  HasClassifyPrefix: !Not [!Equals [!Ref ClassifyPrefix, ""]]
  HasBatches: !Equals [!Ref Batches, "true"]
  HasSnapStart: !Equals [!Ref SnapStart, "true"]
  ReservesNone: !Equals [!Ref ReservedConcurrency, "-1"]

Resources:
  # sam deploy remembers Architecture, and sam build does not. The build fixes this TemplateURL at the file for
  # its own architecture, which refuses the other before the function is touched.
  ArchitectureCheck:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: !If [IsArm, built-for/arm64.yaml, built-for/x86_64.yaml]
      Parameters:
        Architecture: !Ref Architecture

  Function:
    Type: AWS::Serverless::Function
    DependsOn: ArchitectureCheck
    Metadata:
      DockerContext: ..
      Dockerfile: !If [IsArm, Dockerfile.arm64, Dockerfile.x64]
      DockerBuildArgs:
        MODEL: !Ref ImageModel
        ADAPTER: !Ref ImageAdapter
        PRECISION: !Ref ImagePrecision
        WARM: !Ref ImageWarm
        EMBEDDING_MODEL: !Ref ImageEmbeddingModel
        RERANK_MODEL: !Ref ImageRerankModel
        CLASSIFY_MODEL: !Ref ImageClassifyModel
    Properties:
      PackageType: Image
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: !Ref Timeout
      ReservedConcurrentExecutions: !If [ReservesNone, !Ref AWS::NoValue, !Ref ReservedConcurrency]
      EphemeralStorage:
        Size: !Ref EphemeralStorage
      Role: !GetAtt Role.Arn
      LoggingConfig:
        LogGroup: !Ref Logs
      SnapStart:
        ApplyOn: !If [HasSnapStart, PublishedVersions, None]
      AutoPublishAlias: live
      AutoPublishAliasAllProperties: true
      # SAM would keep every old version, and each one's snapshot is billed.
      VersionDeletionPolicy: Delete
      # SAM does not publish a version when only a parameter changes. A changed description does.
      VersionDescription: !Sub >-
        key ${KeyNumber} ${AuthType} ${Architecture} ${MemorySize}MB ${Timeout}s /tmp ${EphemeralStorage}MB
        SnapStart ${SnapStart} batches ${Batches} ${ModelBucket}/${ModelPrefix}
        ${EncoderBucket}/${EmbeddingPrefix},${RerankPrefix},${ClassifyPrefix}
      Environment:
        Variables:
          # Nothing reads this. Lambda refuses to publish an unchanged function, so it changes with the description.
          STACK_SETTINGS: !Sub >-
            key ${KeyNumber} ${AuthType} ${Architecture} ${MemorySize}MB ${Timeout}s /tmp ${EphemeralStorage}MB
            SnapStart ${SnapStart} batches ${Batches} ${ModelBucket}/${ModelPrefix}
            ${EncoderBucket}/${EmbeddingPrefix},${RerankPrefix},${ClassifyPrefix}
          TEALIGHT_API_KEY: !If [SetsKey, !Ref ApiKey, !Ref AWS::NoValue]
          TEALIGHT_API_KEY_SHA256: !If [HasDigests, !Ref ApiKeySha256, !Ref AWS::NoValue]
          TEALIGHT_MODEL: !If [HasBucket, !Sub "s3://${ModelBucket}/${ModelPrefix}", !Ref AWS::NoValue]
          TEALIGHT_EMBEDDING_MODEL:
            !If [HasEmbeddingPrefix, !Sub "s3://${EncoderBucket}/${EmbeddingPrefix}", !Ref AWS::NoValue]
          TEALIGHT_RERANK_MODEL:
            !If [HasRerankPrefix, !Sub "s3://${EncoderBucket}/${RerankPrefix}", !Ref AWS::NoValue]
          TEALIGHT_CLASSIFY_MODEL:
            !If [HasClassifyPrefix, !Sub "s3://${EncoderBucket}/${ClassifyPrefix}", !Ref AWS::NoValue]
          TEALIGHT_REQUEST_TIMEOUT: !Ref Timeout
          TEALIGHT_BATCH_STORE: !If [HasBatches, !Sub "s3://${BatchBucket}", !Ref AWS::NoValue]
          TEALIGHT_BATCH_STATE_MACHINE: !If [HasBatches, !Ref BatchMachine, !Ref AWS::NoValue]
          # The snapshot is taken when the adapter reports ready, which must wait for the model.
          TEALIGHT_PRELOAD: !Ref SnapStart
          AWS_LWA_ASYNC_INIT: !If [HasSnapStart, "false", "true"]

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: tealight
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - !If
                - HasBucket
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${ModelBucket}/${ModelPrefix}/*
                - !Ref AWS::NoValue
              - !If
                - HasEmbeddingPrefix
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${EncoderBucket}/${EmbeddingPrefix}/*
                - !Ref AWS::NoValue
              - !If
                - HasRerankPrefix
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${EncoderBucket}/${RerankPrefix}/*
                - !Ref AWS::NoValue
              - !If
                - HasClassifyPrefix
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${EncoderBucket}/${ClassifyPrefix}/*
                - !Ref AWS::NoValue
        - !If
          - HasBatches
          - PolicyName: batches
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: [s3:ListBucket, s3:GetObject]
                  Resource: [!GetAtt BatchBucket.Arn, !Sub "${BatchBucket.Arn}/*"]
                - Effect: Allow
                  Action: [s3:PutObject, s3:AbortMultipartUpload, s3:DeleteObject]
                  Resource:
                    - !Sub ${BatchBucket.Arn}/files/*
                    - !Sub ${BatchBucket.Arn}/uploads/*
                    - !Sub ${BatchBucket.Arn}/batches/*
                    - !Sub ${BatchBucket.Arn}/queue/*
                - Effect: Allow
                  Action: s3:PutObject
                  Resource: !Sub ${BatchBucket.Arn}/jobs/*/cancel.json
                - Effect: Allow
                  Action: s3:DeleteObject
                  Resource:
                    - !Sub ${BatchBucket.Arn}/jobs/*/output.jsonl
                    - !Sub ${BatchBucket.Arn}/jobs/*/errors.jsonl
                - Effect: Allow
                  Action: states:StartExecution
                  Resource: !Ref BatchMachine
          - !Ref AWS::NoValue

  # Snapshots exist only for published versions. Without them the URL is the function's own, so a changed
  # setting applies at once. OpenAI clients cannot sign for IAM, so by default the server checks a key.
  Url:
    Type: AWS::Lambda::Url
    Properties:
      TargetFunctionArn: !GetAtt Function.Arn
      Qualifier: !If [HasSnapStart, live, !Ref AWS::NoValue]
      AuthType: !Ref AuthType
      InvokeMode: RESPONSE_STREAM
    DependsOn: FunctionAliaslive

  UrlPermission:
    Type: AWS::Lambda::Permission
    Condition: IsPublic
    Properties:
      FunctionName: !If [HasSnapStart, !Ref Function.Alias, !Ref Function]
      Principal: "*"
      Action: lambda:InvokeFunctionUrl
      FunctionUrlAuthType: NONE

  InvokePermission:
    Type: AWS::Lambda::Permission
    Condition: IsPublic
    Properties:
      FunctionName: !If [HasSnapStart, !Ref Function.Alias, !Ref Function]
      Principal: "*"
      Action: lambda:InvokeFunction
      InvokedViaFunctionUrl: true

  BatchBucket:
    Type: AWS::S3::Bucket
    Condition: HasBatches
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault:
              SSEAlgorithm: AES256
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          # A killed worker leaves its upload's parts, which are billed and not listed.
          - Status: Enabled
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 1

  BatchBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: HasBatches
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref BatchBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt BatchBucket.Arn, !Sub "${BatchBucket.Arn}/*"]
            Condition:
              Bool:
                aws:SecureTransport: "false"

  # The same image as Function. It has no URL, so only IAM lets a caller in.
  BatchWorker:
    Type: AWS::Serverless::Function
    Condition: HasBatches
    DependsOn: ArchitectureCheck
    Metadata:
      DockerContext: ..
      Dockerfile: !If [IsArm, Dockerfile.arm64, Dockerfile.x64]
      DockerBuildArgs:
        MODEL: !Ref ImageModel
        ADAPTER: !Ref ImageAdapter
        PRECISION: !Ref ImagePrecision
        WARM: !Ref ImageWarm
        EMBEDDING_MODEL: !Ref ImageEmbeddingModel
        RERANK_MODEL: !Ref ImageRerankModel
        CLASSIFY_MODEL: !Ref ImageClassifyModel
    Properties:
      PackageType: Image
      Architectures: [!Ref Architecture]
      MemorySize: !Ref BatchMemorySize
      Timeout: 900
      EphemeralStorage:
        Size: !Ref EphemeralStorage
      Role: !GetAtt BatchWorkerRole.Arn
      LoggingConfig:
        LogGroup: !Ref BatchLogs
      Environment:
        Variables:
          TEALIGHT_MODEL: !If [HasBucket, !Sub "s3://${ModelBucket}/${ModelPrefix}", !Ref AWS::NoValue]
          TEALIGHT_EMBEDDING_MODEL:
            !If [HasEmbeddingPrefix, !Sub "s3://${EncoderBucket}/${EmbeddingPrefix}", !Ref AWS::NoValue]
          TEALIGHT_RERANK_MODEL:
            !If [HasRerankPrefix, !Sub "s3://${EncoderBucket}/${RerankPrefix}", !Ref AWS::NoValue]
          TEALIGHT_CLASSIFY_MODEL:
            !If [HasClassifyPrefix, !Sub "s3://${EncoderBucket}/${ClassifyPrefix}", !Ref AWS::NoValue]
          TEALIGHT_REQUEST_TIMEOUT: "900"
          TEALIGHT_BATCH_STORE: !Sub s3://${BatchBucket}
          TEALIGHT_BATCH_WORKER: "true"
          AWS_LWA_INVOKE_MODE: buffered
          AWS_LWA_PASS_THROUGH_PATH: /batch-steps
          # These fail the invocation, which is then retried. Any other refusal is final.
          AWS_LWA_ERROR_STATUS_CODES: 408,429,500-599

  BatchLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasBatches
    Properties:
      RetentionInDays: 30

  BatchWorkerRole:
    Type: AWS::IAM::Role
    Condition: HasBatches
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: tealight
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt BatchLogs.Arn
              - !If
                - HasBucket
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${ModelBucket}/${ModelPrefix}/*
                - !Ref AWS::NoValue
              - !If
                - HasEmbeddingPrefix
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${EncoderBucket}/${EmbeddingPrefix}/*
                - !Ref AWS::NoValue
              - !If
                - HasRerankPrefix
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${EncoderBucket}/${RerankPrefix}/*
                - !Ref AWS::NoValue
              - !If
                - HasClassifyPrefix
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${EncoderBucket}/${ClassifyPrefix}/*
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource: [!GetAtt BatchBucket.Arn, !Sub "${BatchBucket.Arn}/*"]
              - Effect: Allow
                Action: s3:DeleteObject
                Resource: [!Sub "${BatchBucket.Arn}/*/tealight-work/*", !Sub "${BatchBucket.Arn}/queue/*"]

  BatchMachine:
    Type: AWS::Serverless::StateMachine
    Condition: HasBatches
    Properties:
      DefinitionUri: batch.asl.json
      DefinitionSubstitutions:
        Partition: !Ref AWS::Partition
        Worker: !GetAtt BatchWorker.Arn
        Workers: !Ref BatchWorkers
        RangeLines: !Ref BatchRangeLines
      Role: !GetAtt BatchMachineRole.Arn

  BatchMachineRole:
    Type: AWS::IAM::Role
    Condition: HasBatches
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: states.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: tealight
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !GetAtt BatchWorker.Arn
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${BatchBucket.Arn}/*/tealight-work/ranges.json

  # A Distributed Map runs its children as executions of its own machine. In the role, this would be circular.
  BatchMachineChildren:
    Type: AWS::IAM::RolePolicy
    Condition: HasBatches
    Properties:
      RoleName: !Ref BatchMachineRole
      PolicyName: children
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: states:StartExecution
            Resource: !Ref BatchMachine
          - Effect: Allow
            Action: [states:DescribeExecution, states:StopExecution]
            Resource:
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${BatchMachine.Name}:*
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${BatchMachine.Name}/*

Outputs:
  FunctionUrl:
    Description: Add v1 to it for a client's base URL
    Value: !GetAtt Url.FunctionUrl
  FunctionName:
    Description: For aws lambda invoke and sam logs
    Value: !Ref Function
  BatchBucket:
    Condition: HasBatches
    Description: Holds the inputs and answers of batches, and outlives the stack
    Value: !Ref BatchBucket
  BatchStateMachine:
    Condition: HasBatches
    Description: For aws stepfunctions start-execution
    Value: !Ref BatchMachine
